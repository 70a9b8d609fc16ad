bin_PROGRAMS += ibnem-info
ibnem_info_SOURCES = src/tools/ibnem_info.cpp
UNITY_PARTS += $(EXTRA_ibnem_info_SOURCES)
nodist_ibnem_info_SOURCES = src/tools/info/unity.cpp
EXTRA_ibnem_info_SOURCES = \
	src/tools/info/check.cpp \
	src/tools/info/check.h \
	src/tools/info/job.cpp \
	src/tools/info/job.h \
	src/tools/info/json.cpp \
	src/tools/info/loopback.cpp \
	src/tools/info/node.cpp \
	src/tools/info/node.h \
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
