bin_PROGRAMS += ibnem-info
ibnem_info_SOURCES = src/tools/ibnem_info.cpp
UNITY_PARTS += $(EXTRA_ibnem_info_SOURCES)
nodist_ibnem_info_SOURCES = src/tools/info/unity.cpp
EXTRA_ibnem_info_SOURCES = \
	src/tools/info/check.cpp \
	src/tools/info/check.h \
	src/tools/info/counter_reader.cpp \
	src/tools/info/counter_reader.h \
	src/tools/info/fleet.cpp \
	src/tools/info/fleet.h \
	src/tools/info/json.cpp \
	src/tools/info/link_health.cpp \
	src/tools/info/link_health.h \
	src/tools/info/live.cpp \
	src/tools/info/live.h \
	src/tools/info/loopback.cpp \
	src/tools/info/node.cpp \
	src/tools/info/node.h \
	src/tools/info/port_tally.cpp \
	src/tools/info/port_tally.h \
	src/tools/info/prometheus.cpp \
	src/tools/info/shortlist.h \
	src/tools/info/text.cpp
ibnem_info_CPPFLAGS = $(AM_CPPFLAGS) $(JSON_CFLAGS)
ibnem_info_CXXFLAGS = $(AM_CXXFLAGS) $(SANITIZER_FLAGS)
ibnem_info_LDADD = libibnem-core.la

# ibnem-graft, and the netmod's source as its data: the glue is compiled inside MPICH, not here.
netmoddir = $(pkgdatadir)/netmod

bin_SCRIPTS += src/tools/ibnem-graft
EXTRA_DIST += src/tools/ibnem-graft.in src/netmod
CLEANFILES += src/tools/ibnem-graft

src/tools/ibnem-graft: $(srcdir)/src/tools/ibnem-graft.in Makefile
	$(AM_V_GEN)$(MKDIR_P) src/tools && \
	sed 's|[@]netmoddir@|$(netmoddir)|' $(srcdir)/src/tools/ibnem-graft.in >$@.new && \
	chmod +x $@.new && mv $@.new $@

# The folder is replaced whole, so that a file dropped from the glue is not grafted for ever after.
install-data-local:
	rm -rf "$(DESTDIR)$(netmoddir)"
	$(MKDIR_P) "$(DESTDIR)$(netmoddir)"
	$(INSTALL_DATA) $(srcdir)/src/netmod/* "$(DESTDIR)$(netmoddir)"

uninstall-local:
	rm -rf "$(DESTDIR)$(netmoddir)"

# ibnem-qualify compiles its probe when it runs, since MPICH is built after ibnem.
qualifydir = $(pkgdatadir)/qualify
dist_qualify_DATA = \
	src/tools/qualify/__init__.py \
	src/tools/qualify/checklist.py \
	src/tools/qualify/cluster.py \
	src/tools/qualify/command.py \
	src/tools/qualify/judge.py \
	src/tools/qualify/probe.c \
	src/tools/qualify/rails.py \
	src/tools/qualify/report.py

bin_SCRIPTS += src/tools/ibnem-qualify
EXTRA_DIST += src/tools/ibnem-qualify.in
CLEANFILES += src/tools/ibnem-qualify

src/tools/ibnem-qualify: $(srcdir)/src/tools/ibnem-qualify.in Makefile
	$(AM_V_GEN)$(MKDIR_P) src/tools && \
	sed -e 's|[@]pkgdatadir@|$(pkgdatadir)|' -e 's|[@]bindir@|$(bindir)|' \
	    -e 's|[@]VERSION@|$(VERSION)|' $(srcdir)/src/tools/ibnem-qualify.in >$@.new && \
	chmod +x $@.new && mv $@.new $@
