include test/unit/Makefile.mk
include test/unit/connection/Makefile.mk
include test/fabric/Makefile.mk
include test/sim/Makefile.mk

# The suites that need no MPICH. Each speaks TAP, and tests the build tree in which it is started.
TESTS = \
	test/unit/run \
	test/fabric/run \
	test/sim/run \
	test/verbs/run-sim \
	test/model/run \
	test/fuzz/run
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
# The suites take turns even under "make -j": those on the software adapter have deadlines to meet.
LOG_COMPILER = flock .
