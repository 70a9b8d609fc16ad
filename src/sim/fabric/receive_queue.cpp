#include "sim/fabric/receive_queue.h"

#include <cerrno>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {

int ReceiveQueue::post(ibv_recv_wr* request, ibv_recv_wr** bad) {
  const Guard guard(post_lock);
  for (; request != nullptr; request = request->next) {
    const auto num_sge = static_cast<std::uint32_t>(request->num_sge);
    if (num_sge > max_sge || head - freed.load(std::memory_order_acquire) >= capacity) {
      *bad = request;
      return num_sge > max_sge ? EINVAL : ENOMEM;
    }
    Slot& next = slot(head);
    next.wr_id = request->wr_id;
    next.num_sge = num_sge;
    for (std::uint32_t i = 0; i < num_sge; ++i) next.sges()[i] = request->sg_list[i];
    next.stamp.store(++head, std::memory_order_release);
  }
  return 0;
}

bool ReceiveQueue::take(Receive& receive) {
  const Guard guard(take_lock);
  if (!filled(tail)) return false;
  Slot& first = slot(tail++);
  receive.wr_id = first.wr_id;
  receive.num_sge = first.num_sge;
  for (std::uint32_t i = 0; i < receive.num_sge; ++i) receive.sges[i] = first.sges()[i];
  __builtin_prefetch(&slot(tail + 1));
  if (limit != 0 && !filled(tail + limit - 1)) {
    limit = 0;
    owner->events->raise({IBV_EVENT_SRQ_LIMIT_REACHED, handle});
  }
  return true;
}

}  // namespace ibnem::sim
