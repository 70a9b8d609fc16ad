#include "verbs/completion_queue.h"

#include <algorithm>

#include "support/system.h"

namespace ibnem::verbs {

Result<std::unique_ptr<CompletionQueue>> CompletionQueue::create(std::shared_ptr<Device> device,
                                                                 int entries) {
  auto queue = std::make_unique<CompletionQueue>();
  queue->device_ = std::move(device);
  ibv_context* context = queue->device_->context();
  queue->channel_.reset(ibv_create_comp_channel(context));
  if (!queue->channel_) return last_error("ibv_create_comp_channel");
  if (auto status = make_nonblocking(queue->fd()); !status) return status.error();
  const int vector = queue->device_->tuning.rank_on_node % std::max(context->num_comp_vectors, 1);
  queue->queue_.reset(ibv_create_cq(context, entries, nullptr, queue->channel_.get(), vector));
  if (!queue->queue_) return last_error("ibv_create_cq");
  return queue;
}

void CompletionQueue::clear_events() const {
  ibv_cq* source = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(channel_.get(), &source, &unused) == 0) ibv_ack_cq_events(source, 1);
}

Status CompletionQueue::arm() const {
  return check(ibv_req_notify_cq(get(), 0), "ibv_req_notify_cq");
}

}  // namespace ibnem::verbs
