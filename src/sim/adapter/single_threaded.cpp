#include "sim/adapter/single_threaded.h"

#include <cstring>

#include "sim/adapter/objects.h"

namespace ibnem::sim {

void Occupancy::enter(ibv_context* context) {
  if (!device_of(context).single_threaded || !occupied_.exchange(true)) return;
  warn("two threads met in a queue, and mlx5 aborts on that. Unset MLX5_SINGLE_THREADED.");
  std::abort();
}

void obey_single_threaded(OpenDevice& device) {
  const char* value = std::getenv("MLX5_SINGLE_THREADED");
  if (!device.adapter->driver.may_be_single_threaded || value == nullptr ||
      std::strcmp(value, "1") != 0) {
    return;
  }
  device.single_threaded = true;
  ++device.adapter->usage.single_threaded_opens;
  ibv_context_ops& ops = device.context.ops;
  ops.poll_cq = [](ibv_cq* cq, int capacity, ibv_wc* completions) {
    const Occupant occupant(cq->context, static_cast<Cq*>(cq)->polling);
    return poll_cq(cq, capacity, completions);
  };
  ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
    const Occupant occupant(qp->context, static_cast<Qp*>(qp)->posting_sends);
    return post_send(qp, request, bad);
  };
  ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
    const Occupant occupant(qp->context, static_cast<Qp*>(qp)->posting_receives);
    return post_recv(qp, request, bad);
  };
  ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
    const Occupant occupant(srq->context, static_cast<Srq*>(srq)->posting);
    return post_srq_recv(srq, request, bad);
  };
}

}  // namespace ibnem::sim
