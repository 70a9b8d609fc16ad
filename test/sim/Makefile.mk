check_LTLIBRARIES += test/verbs/libnode.la
test_verbs_libnode_la_SOURCES = test/verbs/node.cpp test/verbs/node.h
test_verbs_libnode_la_CPPFLAGS = $(VERBS_TEST_CPPFLAGS)
VERBS_TEST_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test $(GTEST_CFLAGS)
VERBS_TEST_LIBS = test/verbs/libnode.la $(GTEST_LIBS) $(VERBS_LIBS)

check_PROGRAMS += test/verbs/conformance
test_verbs_conformance_CPPFLAGS = $(VERBS_TEST_CPPFLAGS)
test_verbs_conformance_LDADD = $(VERBS_TEST_LIBS)
UNITY_PARTS += $(EXTRA_test_verbs_conformance_SOURCES)
nodist_test_verbs_conformance_SOURCES = test/verbs/unity.cpp
EXTRA_test_verbs_conformance_SOURCES = \
    test/verbs/builders_test.cpp \
    test/verbs/errors_test.cpp \
    test/verbs/objects_test.cpp \
    test/verbs/transfer_test.cpp

check_PROGRAMS += test/sim/sim_tests
test_sim_sim_tests_CPPFLAGS = $(VERBS_TEST_CPPFLAGS)
test_sim_sim_tests_LDADD = $(VERBS_TEST_LIBS)
UNITY_PARTS += $(EXTRA_test_sim_sim_tests_SOURCES)
nodist_test_sim_sim_tests_SOURCES = test/sim/unity.cpp
EXTRA_test_sim_sim_tests_SOURCES = \
    test/sim/drivers_test.cpp \
    test/sim/faults_test.cpp \
    test/sim/networks_test.cpp \
    test/sim/paths_test.cpp \
    test/sim/processes_test.cpp \
    test/sim/scenario.cpp \
    test/sim/scenario.h

check_PROGRAMS += test/sim/line_trip
test_sim_line_trip_SOURCES = test/sim/line_trip.cpp
