check_PROGRAMS += test/unit/unit_tests
test_unit_unit_tests_SOURCES = test/unit/fakes.cpp test/unit/fakes.h
UNITY_PARTS += $(EXTRA_test_unit_unit_tests_SOURCES)
nodist_test_unit_unit_tests_SOURCES = test/unit/unity.cpp
EXTRA_test_unit_unit_tests_SOURCES = \
	test/unit/configuration_test.cpp \
	test/unit/copy_test.cpp \
	test/unit/flow_test.cpp \
	test/unit/held_sends_test.cpp \
	test/unit/memory_test.cpp \
	test/unit/monitoring_test.cpp \
	test/unit/property.h \
	test/unit/one_sided_test.cpp \
	test/unit/rdma_queue_test.cpp \
	test/unit/rx_queue_test.cpp \
	test/unit/segment_flow_test.cpp \
	test/unit/service_thread_test.cpp \
	test/unit/stream_fixture.h \
	test/unit/support_test.cpp \
	test/unit/two_ends_test.cpp \
	test/unit/tx_queue_test.cpp \
	test/unit/watch_list_test.cpp \
	test/unit/wire_test.cpp
test_unit_unit_tests_CXXFLAGS = $(AM_CXXFLAGS) $(SANITIZER_FLAGS) $(GTEST_CFLAGS)
test_unit_unit_tests_LDADD = libibnem-core.la $(GTEST_LIBS) $(RAPIDCHECK_LIBS)
