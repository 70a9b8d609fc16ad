# The software adapter. It is loaded into other people's programs, sanitized or not and with a C++
# runtime of their own choice, so it takes neither the sanitizer and debug flags nor libstdc++.
SIM_CPPFLAGS = -I$(top_srcdir)/src $(VERBS_CFLAGS)
SIM_CXXFLAGS = $(AM_CXXFLAGS) -fvisibility=hidden -fvisibility-inlines-hidden -fno-exceptions \
    -fno-rtti

# What the adapter and the launcher share.
noinst_LTLIBRARIES += src/sim/libfabric-model.la
src_sim_libfabric_model_la_CPPFLAGS = $(SIM_CPPFLAGS)
src_sim_libfabric_model_la_CXXFLAGS = $(SIM_CXXFLAGS)
src_sim_libfabric_model_la_LINK = $(SIM_LINK) -o $@
UNITY_PARTS += $(EXTRA_src_sim_libfabric_model_la_SOURCES)
nodist_src_sim_libfabric_model_la_SOURCES = src/sim/fabric/unity.cpp
EXTRA_src_sim_libfabric_model_la_SOURCES = \
    src/sim/fabric/arena.cpp \
    src/sim/fabric/arena.h \
    src/sim/fabric/completion_queue.cpp \
    src/sim/fabric/completion_queue.h \
    src/sim/fabric/events.cpp \
    src/sim/fabric/events.h \
    src/sim/fabric/fabric.h \
    src/sim/fabric/fault_effects.cpp \
    src/sim/fabric/fault_schedule.cpp \
    src/sim/fabric/faults.h \
    src/sim/fabric/process.cpp \
    src/sim/fabric/process.h \
    src/sim/fabric/queue_pair.cpp \
    src/sim/fabric/queue_pair.h \
    src/sim/fabric/receive_queue.cpp \
    src/sim/fabric/receive_queue.h \
    src/sim/fabric/resources.cpp \
    src/sim/fabric/resources.h \
    src/sim/fabric/sync.cpp \
    src/sim/fabric/sync.h \
    src/sim/fabric/topology.cpp \
    src/sim/fabric/topology.h \
    src/sim/fabric/usage.h

SIM_LINK = $(LIBTOOL) $(AM_V_lt) --tag=CC --mode=link $(CC) -pthread $(LDFLAGS)

# libstdc++ is linked only if CXXFLAGS turn on its assertions.
pkglib_LTLIBRARIES += src/sim/libibnem-sim.la
src_sim_libibnem_sim_la_CPPFLAGS = $(SIM_CPPFLAGS)
src_sim_libibnem_sim_la_CXXFLAGS = $(SIM_CXXFLAGS)
src_sim_libfabric_model_la_LIBADD = -ldl
src_sim_libibnem_sim_la_LIBADD = src/sim/libfabric-model.la
src_sim_libibnem_sim_la_LINK = $(SIM_LINK) -module -avoid-version -Wl,-z,defs \
    -Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset -Wl,--as-needed,-lstdc++ -o $@
UNITY_PARTS += $(EXTRA_src_sim_libibnem_sim_la_SOURCES)
nodist_src_sim_libibnem_sim_la_SOURCES = src/sim/adapter/unity.cpp
EXTRA_src_sim_libibnem_sim_la_SOURCES = \
    src/sim/adapter/agenda.cpp \
    src/sim/adapter/batch.cpp \
    src/sim/adapter/batch.h \
    src/sim/adapter/datagram.cpp \
    src/sim/adapter/device_files.cpp \
    src/sim/adapter/firmware.cpp \
    src/sim/adapter/firmware.h \
    src/sim/adapter/late_writes.cpp \
    src/sim/adapter/locked_memory.cpp \
    src/sim/adapter/locked_memory.h \
    src/sim/adapter/membership.cpp \
    src/sim/adapter/membership.h \
    src/sim/adapter/objects.h \
    src/sim/adapter/plain_memory.cpp \
    src/sim/adapter/queue_sizes.h \
    src/sim/adapter/reliable.cpp \
    src/sim/adapter/requester.cpp \
    src/sim/adapter/responder.cpp \
    src/sim/adapter/send_queue.cpp \
    src/sim/adapter/send_queue.h \
    src/sim/adapter/single_threaded.cpp \
    src/sim/adapter/single_threaded.h \
    src/sim/adapter/sysfs.cpp \
    src/sim/adapter/sysfs.h \
    src/sim/adapter/transfer.h \
    src/sim/adapter/verbs_address.cpp \
    src/sim/adapter/verbs_builders.cpp \
    src/sim/adapter/verbs_cq.cpp \
    src/sim/adapter/verbs_device.cpp \
    src/sim/adapter/verbs_events.cpp \
    src/sim/adapter/verbs_memory.cpp \
    src/sim/adapter/verbs_modify_qp.cpp \
    src/sim/adapter/verbs_newer.cpp \
    src/sim/adapter/verbs_qp.cpp \
    src/sim/adapter/verbs_srq.cpp \
    src/sim/adapter/verbs_unsupported.cpp

bin_PROGRAMS += ibnem-sim
ibnem_sim_CPPFLAGS = $(SIM_CPPFLAGS) $(JSON_CFLAGS) -DIBNEM_PKGLIBDIR='"$(pkglibdir)"'
ibnem_sim_LDADD = src/sim/libfabric-model.la
EXTRA_ibnem_sim_DEPENDENCIES = src/sim/libibnem-sim.la
ibnem_sim_SOURCES = src/tools/ibnem_sim.cpp
UNITY_PARTS += $(EXTRA_ibnem_sim_SOURCES)
nodist_ibnem_sim_SOURCES = src/sim/launcher/unity.cpp
EXTRA_ibnem_sim_SOURCES = \
    src/sim/launcher/addresses.cpp \
    src/sim/launcher/addresses.h \
    src/sim/launcher/fault_plans.cpp \
    src/sim/launcher/hosts.cpp \
    src/sim/launcher/launch.cpp \
    src/sim/launcher/launcher.h \
    src/sim/launcher/presets.cpp \
    src/sim/launcher/report.cpp \
    src/sim/launcher/settings.cpp \
    src/sim/launcher/settings.h \
    src/sim/launcher/values.cpp \
    src/sim/launcher/values.h
