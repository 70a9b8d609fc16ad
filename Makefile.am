ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/src $(VERBS_CFLAGS) $(DEBUG_FLAGS)
AM_CXXFLAGS = -std=c++20 -pthread $(WARNING_FLAGS)

# The fragments add to these.
lib_LTLIBRARIES =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
check_PROGRAMS =
bin_SCRIPTS =
EXTRA_DIST = .ci .clang-format .clang-tidy docs maint test
CLEANFILES = $(addsuffix unity.cpp,$(sort $(dir $(UNITY_PARTS))))
UNITY_PARTS =

# A folder's C++ is compiled as one unit, since most of a single file's time goes on the same
# headers and templates. Whatever a file keeps to itself needs a name that is unique in its folder.
unity_parts = $(foreach part,$(filter %.cpp,$(UNITY_PARTS)),$(if $(filter $1/,$(dir $(part))),$(part)))
%/unity.cpp: Makefile
	$(AM_V_GEN)$(MKDIR_P) $* && printf '#include "%s"\n' $(call unity_parts,$*) >$@

include src/Makefile.mk
include src/sim/Makefile.mk
include src/tools/Makefile.mk
include packaging/Makefile.mk

# For maint/dense, which builds it.
EXTRA_PROGRAMS = maint/scaling/crowd
maint_scaling_crowd_SOURCES = maint/scaling/crowd.cpp test/unit/fakes.cpp
maint_scaling_crowd_CXXFLAGS = $(AM_CXXFLAGS) $(SANITIZER_FLAGS)
maint_scaling_crowd_LDADD = libibnem-core.la
CLEANFILES += $(EXTRA_PROGRAMS)

AM_DISTCHECK_CONFIGURE_FLAGS = --enable-tests
if TESTS_ENABLED
include test/Makefile.mk
else
check-local:
	@echo "No test can run: $(WHY_NO_TESTS) Configure again, with --enable-tests." >&2; exit 1
endif
