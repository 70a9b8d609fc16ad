check_PROGRAMS += test/fabric/fabric_tests
test_fabric_fabric_tests_SOURCES = test/saboteur.c test/saboteur.h
UNITY_PARTS += $(EXTRA_test_fabric_fabric_tests_SOURCES)
nodist_test_fabric_fabric_tests_SOURCES = test/fabric/unity.cpp
EXTRA_test_fabric_fabric_tests_SOURCES = \
	test/fabric/events_test.cpp \
	test/fabric/life_cycle_test.cpp \
	test/fabric/node.cpp \
	test/fabric/node.h \
	test/fabric/one_sided_test.cpp \
	test/fabric/recovery_test.cpp \
	test/fabric/transfer_test.cpp
test_fabric_fabric_tests_CFLAGS = $(WARNING_FLAGS) $(SANITIZER_FLAGS)
test_fabric_fabric_tests_CXXFLAGS = $(AM_CXXFLAGS) $(SANITIZER_FLAGS) $(GTEST_CFLAGS)
test_fabric_fabric_tests_LDADD = libibnem-core.la $(GTEST_LIBS) -ldl
