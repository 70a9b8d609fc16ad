# What an installation has besides its programs.
EXTRA_DIST += packaging/ibnem.pc.in packaging/modulefile.in packaging/spack/package.py

dist_man_MANS = man/ibnem-graft.1 man/ibnem-info.1 man/ibnem-qualify.1 man/ibnem-sim.1 man/ibnem.7
dist_doc_DATA = LICENSE README.md

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = packaging/ibnem.pc
moduledir = $(pkgdatadir)/modulefiles/ibnem
module_DATA = packaging/$(VERSION)
CLEANFILES += $(pkgconfig_DATA) $(module_DATA)

# configure would leave ${prefix} in these folders' names.
FILL_IN = $(MKDIR_P) packaging && sed -e 's|[@]VERSION@|$(VERSION)|' -e 's|[@]prefix@|$(prefix)|' \
	-e 's|[@]bindir@|$(bindir)|' -e 's|[@]libdir@|$(libdir)|' -e 's|[@]mandir@|$(mandir)|' \
	-e 's|[@]includedir@|$(includedir)|' -e 's|[@]sysconfdir@|$(sysconfdir)|' \
	-e 's|[@]netmoddir@|$(netmoddir)|'

packaging/ibnem.pc: $(srcdir)/packaging/ibnem.pc.in Makefile
	$(AM_V_GEN)$(FILL_IN) $(srcdir)/packaging/ibnem.pc.in >$@

packaging/$(VERSION): $(srcdir)/packaging/modulefile.in Makefile
	$(AM_V_GEN)$(FILL_IN) $(srcdir)/packaging/modulefile.in >$@

install-data-hook:
	$(MKDIR_P) "$(DESTDIR)$(docdir)/docs"
	$(INSTALL_DATA) $(srcdir)/docs/*.md "$(DESTDIR)$(docdir)/docs"

uninstall-hook:
	rm -rf "$(DESTDIR)$(docdir)/docs"

# Whole folders are distributed, and a build in the source tree leaves its products in them.
dist-hook:
	chmod -R u+w "$(distdir)"
	find "$(distdir)" -type d \( -name .deps -o -name .libs -o -name __pycache__ \) -prune \
	    -exec rm -rf {} +
	find "$(distdir)" -type f \( -name '*.o' -o -name '*.l[ao]' -o -name .dirstamp \) -delete
	cd "$(distdir)" && rm -f $(check_PROGRAMS) test/*/*.log test/*/*.trs

installcheck-local:
	"$(bindir)/ibnem-sim" -- "$(bindir)/ibnem-info" --check
