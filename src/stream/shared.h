#pragma once

#include <map>

#include "flow/burst.h"
#include "hca/rc_qp.h"
#include "hca/send_pool.h"
#include "stream/segments.h"
#include "stream/transfer.h"
#include "stream/upcalls.h"
#include "support/counters.h"
#include "support/settings.h"

struct ibnem_stream {};

namespace ibnem::stream {

// The base of a Stream, by which it stands in the lists of streams that have work to do.
struct Listed : ibnem_stream, hca::SendPool::Waiter {
  WorkHook<Listed> ready_hook;
  WorkHook<Listed> ack_pending_hook;
  WorkHook<Listed> coalescing_hook;
  WorkHook<Listed> notified_hook;
};

// What all streams of an endpoint share. The lists spare every poll and timer a scan of all peers.
struct Shared {
  Shared(const ibnem_config& config, const Settings& given, memory::PoolShape send_shape,
         const EventFd& service)
      : wakeup(service),
        send_pool(send_shape, wakeup),
        upcalls(config.upcalls, config.user),
        test_interval(given.reconnect_test_interval != 0 ? given.reconnect_test_interval
                                                         : given.apm_test_interval),
        coalesce(given.coalesce) {}

  void complete(ibnem_op& op) IBNEM_UPCALL {
    if (auto* transfer = static_cast<Transfer*>(op.transfer)) {
      transfers.put_back(std::unique_ptr<Transfer>(transfer));
    }
    upcalls.complete(op);
  }

  // Before the QP changes its port, or goes.
  void collect_bytes(hca::RcQp& qp) REQUIRES(data_lock) {
    const PortBytes bytes = qp.take_bytes();
    port_bytes[qp.route.port].sent += bytes.sent;
    port_bytes[qp.route.port].read += bytes.read;
  }

  DataMutex mutex;
  Wakeup wakeup GUARDED_BY(data_lock);  // of the service thread that keeps the timers
  hca::SendPool send_pool GUARDED_BY(data_lock);
  Counters counters GUARDED_BY(data_lock){};
  flow::FlushTimer flush_timer GUARDED_BY(data_lock);
  Segments segments GUARDED_BY(data_lock);

  // Streams that have an upcall to make.
  WorkList<Listed, &Listed::ready_hook> ready GUARDED_BY(data_lock);
  // Streams that may have received or consumed more than their peers know.
  WorkList<Listed, &Listed::ack_pending_hook> ack_pending GUARDED_BY(data_lock);
  // Streams that may have a packet waiting for more messages.
  WorkList<Listed, &Listed::coalescing_hook> coalescing GUARDED_BY(data_lock);
  // Streams whose connections must look at their events.
  WorkList<Listed, &Listed::notified_hook> notified GUARDED_BY(data_lock);
  // Who has opened the streams that the caller has yet to bind, by connection id.
  std::map<std::uint32_t, ibnem_caller> unbound GUARDED_BY(data_lock);

  std::uint32_t polls GUARDED_BY(calling_thread) = 1;
  std::vector<std::uint32_t> tokens_in_delivery GUARDED_BY(calling_thread);
  std::array<PortBytes, wire::kMaxPorts> port_bytes GUARDED_BY(data_lock);
  TransferPool transfers GUARDED_BY(calling_thread);
  bool finalizing GUARDED_BY(calling_thread) = false;

  const Upcalls upcalls;
  const std::uint32_t test_interval;  // packets between forced migrations or reconnects, or 0
  const bool coalesce;
};

}  // namespace ibnem::stream
