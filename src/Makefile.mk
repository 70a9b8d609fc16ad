# libibnem. The unit tests and ibnem-info link its insides, which the shared library hides.
pkginclude_HEADERS = include/ibnem/copy.h include/ibnem/ibnem.h include/ibnem/variables.h
noinst_LTLIBRARIES += libibnem-core.la
libibnem_core_la_CPPFLAGS = $(AM_CPPFLAGS) $(HWLOC_CFLAGS) $(JSON_CFLAGS)
libibnem_core_la_CXXFLAGS = $(AM_CXXFLAGS) $(SANITIZER_FLAGS) -fvisibility=hidden \
	-fvisibility-inlines-hidden
libibnem_core_la_LIBADD = $(VERBS_LIBS) $(HWLOC_LIBS) -ldl
UNITY_PARTS += $(EXTRA_libibnem_core_la_SOURCES)
nodist_libibnem_core_la_SOURCES = \
	src/connection/unity.cpp \
	src/transport/unity.cpp \
	src/stream/unity.cpp \
	src/verbs/unity.cpp \
	src/support/unity.cpp \
	src/hca/unity.cpp \
	src/memory/unity.cpp \
	src/wire/unity.cpp
EXTRA_libibnem_core_la_SOURCES = \
	src/connection/address_cache.cpp \
	src/connection/address_cache.h \
	src/connection/background_calls.cpp \
	src/connection/background_calls.h \
	src/connection/cm_channel.h \
	src/connection/connection.cpp \
	src/connection/connection.h \
	src/connection/connection_manager.cpp \
	src/connection/connection_manager.h \
	src/connection/connector.cpp \
	src/connection/connector.h \
	src/connection/directory.cpp \
	src/connection/directory.h \
	src/connection/failback.cpp \
	src/connection/failback.h \
	src/connection/handshake_gate.h \
	src/connection/keepalive.cpp \
	src/connection/keepalive.h \
	src/connection/lane.h \
	src/connection/liveness.cpp \
	src/connection/liveness.h \
	src/connection/name_service.cpp \
	src/connection/name_service.h \
	src/connection/pair_claim.h \
	src/connection/pairs.cpp \
	src/connection/pairs.h \
	src/connection/path_history.h \
	src/connection/path_migration.cpp \
	src/connection/path_migration.h \
	src/connection/path_search.cpp \
	src/connection/path_search.h \
	src/connection/paths.cpp \
	src/connection/paths.h \
	src/connection/peer.cpp \
	src/connection/peer.h \
	src/connection/peer_context.cpp \
	src/connection/peer_context.h \
	src/connection/peer_table.cpp \
	src/connection/peer_table.h \
	src/connection/rails.cpp \
	src/connection/rails.h \
	src/connection/remote.cpp \
	src/connection/remote.h \
	src/connection/state.h \
	src/connection/ud_channel.cpp \
	src/connection/ud_channel.h \
	src/flow/async_pace.h \
	src/flow/backoff.h \
	src/flow/burst.h \
	src/flow/congestion.h \
	src/flow/credit_window.h \
	src/flow/fill_level.h \
	src/flow/idleness.h \
	src/flow/pair_places.h \
	src/flow/scoreboard.h \
	src/flow/send_queue_entries.h \
	src/flow/stripe.h \
	src/flow/write_pace.h \
	src/hca/hca.cpp \
	src/hca/hca.h \
	src/hca/hca_set.cpp \
	src/hca/hca_set.h \
	src/hca/memory_plan.cpp \
	src/hca/memory_plan.h \
	src/hca/qp_source.h \
	src/hca/rc_qp.cpp \
	src/hca/rc_qp.h \
	src/hca/segment_qp.cpp \
	src/hca/segment_qp.h \
	src/hca/send_pool.h \
	src/hca/srq.cpp \
	src/hca/srq.h \
	src/hca/ud_qp.cpp \
	src/hca/ud_qp.h \
	src/hca/wr_id.h \
	src/memory/mappings.cpp \
	src/memory/mappings.h \
	src/memory/range.h \
	src/memory/registration.cpp \
	src/memory/registration.h \
	src/memory/registration_cache.cpp \
	src/memory/registration_cache.h \
	src/memory/unmap_monitor.cpp \
	src/memory/unmap_monitor.h \
	src/memory/vbuf_pool.cpp \
	src/memory/vbuf_pool.h \
	src/memory/watch_list.cpp \
	src/memory/watch_list.h \
	src/stream/bound_stream.cpp \
	src/stream/bound_stream.h \
	src/stream/control_queue.h \
	src/stream/data_path.cpp \
	src/stream/data_path.h \
	src/stream/held_sends.cpp \
	src/stream/held_sends.h \
	src/stream/lifecycle.h \
	src/stream/rdma_queue.cpp \
	src/stream/rdma_queue.h \
	src/stream/retransmit_queue.h \
	src/stream/rx_queue.h \
	src/stream/segment_receiver.cpp \
	src/stream/segment_receiver.h \
	src/stream/segment_sender.cpp \
	src/stream/segment_sender.h \
	src/stream/segments.h \
	src/stream/shared.h \
	src/stream/stream.cpp \
	src/stream/stream.h \
	src/stream/stream_table.cpp \
	src/stream/stream_table.h \
	src/stream/transfer.h \
	src/stream/tx_queue.cpp \
	src/stream/tx_queue.h \
	src/stream/upcalls.h \
	src/support/aliases.cpp \
	src/support/aliases.h \
	src/support/build.h \
	src/support/clock.h \
	src/support/configuration.cpp \
	src/support/configuration.h \
	src/support/counter_file.cpp \
	src/support/counter_file.h \
	src/support/counter_table.cpp \
	src/support/counters.h \
	src/support/debug.h \
	src/support/fifo.h \
	src/support/id_table.h \
	src/support/light_lock.cpp \
	src/support/light_lock.h \
	src/support/live_socket.cpp \
	src/support/live_socket.h \
	src/support/locks.h \
	src/support/log.cpp \
	src/support/log.h \
	src/support/member.cpp \
	src/support/member.h \
	src/support/note.h \
	src/support/record.cpp \
	src/support/record.h \
	src/support/recycler.h \
	src/support/result.h \
	src/support/setting_table.cpp \
	src/support/settings.cpp \
	src/support/settings.h \
	src/support/site_file.cpp \
	src/support/site_file.h \
	src/support/system.cpp \
	src/support/system.h \
	src/support/text.cpp \
	src/support/text.h \
	src/support/thread.cpp \
	src/support/thread.h \
	src/support/timer_heap.h \
	src/support/timer_wheel.h \
	src/support/valgrind.h \
	src/support/wakeup.h \
	src/support/write_requests.h \
	src/transport/async_progress.cpp \
	src/transport/async_progress.h \
	src/transport/c_interface.cpp \
	src/transport/c_variables.cpp \
	src/transport/control.cpp \
	src/transport/control.h \
	src/transport/endpoint.cpp \
	src/transport/endpoint.h \
	src/transport/hca_watcher.cpp \
	src/transport/hca_watcher.h \
	src/transport/housekeeping.cpp \
	src/transport/housekeeping.h \
	src/transport/inspector.cpp \
	src/transport/inspector.h \
	src/transport/progress.cpp \
	src/transport/progress.h \
	src/transport/recorder.cpp \
	src/transport/recorder.h \
	src/transport/registrar.cpp \
	src/transport/registrar.h \
	src/transport/service_thread.cpp \
	src/transport/service_thread.h \
	src/transport/summary.cpp \
	src/transport/summary.h \
	src/transport/watchdog.h \
	src/verbs/completion_queue.cpp \
	src/verbs/completion_queue.h \
	src/verbs/device.cpp \
	src/verbs/device.h \
	src/verbs/environment.cpp \
	src/verbs/environment.h \
	src/verbs/handles.cpp \
	src/verbs/handles.h \
	src/verbs/locality.cpp \
	src/verbs/locality.h \
	src/verbs/pin_budget.h \
	src/verbs/port.cpp \
	src/verbs/port.h \
	src/verbs/queue_pair.cpp \
	src/verbs/queue_pair.h \
	src/verbs/selection.cpp \
	src/verbs/selection.h \
	src/wire/codec.h \
	src/wire/control.h \
	src/wire/datagram.cpp \
	src/wire/datagram.h \
	src/wire/identity.cpp \
	src/wire/identity.h \
	src/wire/packet.h \
	src/wire/port_address.cpp \
	src/wire/port_address.h \
	src/wire/port_list.cpp \
	src/wire/port_list.h \
	src/wire/segment.h

nodist_libibnem_core_la_SOURCES += src/support/build.cpp
CLEANFILES += src/support/build.cpp
src/support/build.cpp: Makefile
	$(AM_V_GEN)$(MKDIR_P) src/support && printf '%s\n' '#include "support/build.h"' \
	    'const char* ibnem::version() { return "$(VERSION)"; }' \
	    'const char* ibnem::default_site_file() { return "$(sysconfdir)/ibnem.conf"; }' >$@

lib_LTLIBRARIES += libibnem.la
libibnem_la_SOURCES =
# A C++ source that is never built, so that the C++ compiler links.
nodist_EXTRA_libibnem_la_SOURCES = link-as-c++.cpp
libibnem_la_LIBADD = libibnem-core.la
# Raise the first number whenever include/ibnem changes, so that an older libmpi refuses to load.
libibnem_la_LDFLAGS = -version-info 4:0:0 -pthread $(SANITIZER_FLAGS)
