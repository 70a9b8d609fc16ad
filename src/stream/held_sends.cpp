#include "stream/held_sends.h"

namespace ibnem::stream {

void HeldSends::hold(std::uint16_t context, Ops& queue) {
  Flow& flow = flows_[context];
  flow.wanted.clear();
  flow.last_unwanted = nullptr;
  if (std::exchange(flow.held, true) || queue.empty()) return;

  const ibnem_op* last_to_go = queue.front();
  for (const ibnem_op* op : queue) {
    if (op->order == IBNEM_AFTER_ALL ||
        (op->order == IBNEM_AFTER_CONTEXT && op->context == context)) {
      last_to_go = op;
    }
  }
  Ops queued = queue.take_all();
  Ops later = flow.ops.take_all();
  for (bool passed = false; ibnem_op* op = queued.pop(); passed = passed || op == last_to_go) {
    const bool stays = passed && op->order == IBNEM_MESSAGE && op->context == context;
    (stays ? flow.ops : queue).push(op);
    if (stays) ++count_;
  }
  while (ibnem_op* op = later.pop()) flow.ops.push(op);
}

void HeldSends::want(std::uint16_t context, std::int32_t tag) {
  const auto found = flows_.find(context);
  if (found == flows_.end()) return;
  found->second.wanted.insert(tag);
  found->second.last_unwanted = nullptr;
}

void HeldSends::resume(std::uint16_t context) {
  const auto found = flows_.find(context);
  if (found != flows_.end()) found->second.held = false;
}

void HeldSends::submit(ibnem_op& op, Ops& queue) {
  release_next(queue);  // or steady traffic could keep them waiting for ever
  const auto found = flows_.find(op.context);
  if (op.order == IBNEM_AFTER_ALL) {
    release_all(queue);
  } else if (found != flows_.end() && op.order == IBNEM_AFTER_CONTEXT) {
    release_through(found->second, nullptr, queue);
  } else if (found != flows_.end() && op.order == IBNEM_MESSAGE) {
    found->second.ops.push(&op);
    ++count_;
    return;
  }
  queue.push(&op);
}

ibnem_op* HeldSends::first_wanted(Flow& flow) {
  if (flow.wanted.empty()) return nullptr;
  ibnem_op* op = flow.last_unwanted != nullptr ? flow.last_unwanted->next : flow.ops.front();
  if (flow.wanted.contains(IBNEM_ANY_TAG)) return op;
  for (; op != nullptr && !flow.wanted.contains(op->tag); op = op->next) flow.last_unwanted = op;
  return op;
}

void HeldSends::release_next(Ops& queue) {
  for (auto& [context, flow] : flows_) {
    if (flow.held) {
      if (const ibnem_op* wanted = first_wanted(flow)) release_through(flow, wanted, queue);
    } else if (!flow.ops.empty()) {
      queue.push(flow.ops.pop());
      --count_;
    }
  }
  std::erase_if(flows_,
                [](const auto& entry) { return !entry.second.held && entry.second.ops.empty(); });
}

void HeldSends::release_all(Ops& queue) {
  for (auto& [context, flow] : flows_) release_through(flow, nullptr, queue);
}

// They are marked, so that a later hold does not take them back.
void HeldSends::release_through(Flow& flow, const ibnem_op* last, Ops& queue) {
  flow.last_unwanted = nullptr;
  while (ibnem_op* op = flow.ops.pop()) {
    op->order = IBNEM_AFTER_CONTEXT;
    queue.push(op);
    --count_;
    if (op == last) return;
  }
}

}  // namespace ibnem::stream
