check_PROGRAMS += test/unit/connection/connection_tests
test_unit_connection_connection_tests_SOURCES = test/unit/fakes.cpp
UNITY_PARTS += $(EXTRA_test_unit_connection_connection_tests_SOURCES)
nodist_test_unit_connection_connection_tests_SOURCES = test/unit/connection/unity.cpp
EXTRA_test_unit_connection_connection_tests_SOURCES = \
	test/unit/connection/beginnings_test.cpp \
	test/unit/connection/choice_test.cpp \
	test/unit/connection/control_plane_test.cpp \
	test/unit/connection/directory_test.cpp \
	test/unit/connection/handshake_test.cpp \
	test/unit/connection/hybrid_test.cpp \
	test/unit/connection/liveness_test.cpp \
	test/unit/connection/migration_test.cpp \
	test/unit/connection/name_service_test.cpp \
	test/unit/connection/network.cpp \
	test/unit/connection/network.h \
	test/unit/connection/paths_test.cpp \
	test/unit/connection/peer_test.cpp \
	test/unit/connection/segments_test.cpp
test_unit_connection_connection_tests_CXXFLAGS = $(AM_CXXFLAGS) $(SANITIZER_FLAGS) $(GTEST_CFLAGS)
test_unit_connection_connection_tests_LDADD = libibnem-core.la $(GTEST_LIBS) $(RAPIDCHECK_LIBS)
