// Shared receive queues.
#include "sim/adapter/firmware.h"
#include "sim/adapter/objects.h"
#include "sim/adapter/queue_sizes.h"

namespace ibnem::sim {

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
  // As with hardware, a post to a broken queue seems to succeed: only the event tells.
  return static_cast<Srq*>(srq)->shared->post(request, bad);
}

IBNEM_SIM_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
  OpenDevice& device = device_of(pd->context);
  const ibv_device_attr& limits = device.adapter->attr;
  const ibv_srq_attr& attr = init->attr;
  if (limits.max_srq == 0) return fail_null(EOPNOTSUPP);
  if (attr.max_wr == 0 || attr.max_wr > static_cast<std::uint32_t>(limits.max_srq_wr) ||
      attr.max_sge > static_cast<std::uint32_t>(limits.max_srq_sge)) {
    return fail_null(EINVAL);
  }
  Charge charge(pd->context, kSrqs);
  Owned<Srq> srq = charge ? make<Srq>() : nullptr;
  if (srq == nullptr) return nullptr;
  if (attr.max_sge == 0) init->attr.max_sge = 1;
  if (!srq->memory.reserve(device, srq_bytes(attr))) return nullptr;
  run_command(*device.adapter);
  const Guard guard(fabric->control);
  // A limit given here does not arm the queue.
  srq->shared = create_receive_queue(*device.shared, pd->handle, attr.max_wr, attr.max_sge);
  if (srq->shared == nullptr) return fail_null(ENOMEM);
  srq->shared->handle = handle_of(srq.get());
  srq->context = pd->context;
  srq->srq_context = init->srq_context;
  srq->pd = pd;
  ++static_cast<Pd*>(pd)->users;
  device.adapter->usage.largest_srq.note(attr.max_wr);
  charge.keep();
  return srq.release();
}

IBNEM_SIM_EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  ReceiveQueue& queue = *static_cast<Srq*>(srq)->shared;
  if (has_failed(srq->context) || queue.broken) return fail_with(EIO);
  if ((mask & ~IBV_SRQ_LIMIT) != 0) return fail_with(EINVAL);
  if (mask == 0) return 0;
  if (attr->srq_limit >= queue.capacity) return fail_with(EINVAL);
  run_command(*device_of(srq->context).adapter);
  const Guard guard(queue.take_lock);
  queue.limit = attr->srq_limit;
  return 0;
}

IBNEM_SIM_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  ReceiveQueue& queue = *static_cast<Srq*>(srq)->shared;
  if (has_failed(srq->context) || queue.broken) return fail_with(EIO);
  run_command(*device_of(srq->context).adapter);
  const Guard guard(queue.take_lock);
  *attr = {queue.capacity, queue.max_sge, queue.limit};
  return 0;
}

IBNEM_SIM_EXPORT int ibv_destroy_srq(ibv_srq* verbs_srq) {
  if (cannot_destroy(verbs_srq->context)) return errno;
  if (static_cast<Srq*>(verbs_srq)->users != 0) return fail_with(EBUSY);
  const Owned<Srq> srq(static_cast<Srq*>(verbs_srq));
  OpenDevice& device = device_of(srq->context);
  run_command(*device.adapter);
  {
    const Guard guard(fabric->control);
    release(*srq->shared);
    refund(*device.shared, kSrqs);
  }
  --static_cast<Pd*>(srq->pd)->users;
  device.events.queue().withdraw(handle_of(srq.get()));
  await_acknowledgements(srq->mutex, srq->cond, srq->events_completed, srq->events_read);
  return 0;
}

}  // namespace ibnem::sim
