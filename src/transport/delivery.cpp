// The calling thread's poll, and its upcalls. The lock is dropped for each, since they send.
#include "transport/engine.h"

namespace ibnem::transport {

bool Engine::poll() {
  Lock lock(mutex_);
  ++polls_;
  int completions = 0;
  for (const auto& adapter : adapters_) completions += drain(*adapter, Actor::kCaller);
  if (completions == 0 && ready_.empty()) return false;

  bool worked = completions != 0;
  if (!std::exchange(delivering_, true)) {
    for (unsigned left = ready_.size(); left > 0 && !ready_.empty(); --left) {
      worked = deliver(*ready_.pop(), lock) || worked;
    }
    delivering_ = false;
  }
  for (const auto& adapter : adapters_) {
    if (adapter->receives.level.repost_due(adapter->receives.posted())) refill(*adapter);
  }
  return worked;
}

// Returns false if the caller is not ready for the stream yet.
bool Engine::bind(Stream& stream, Lock& lock) {
  void* context = nullptr;
  ibnem_binding binding = IBNEM_REFUSED;
  if (!finalizing_) {
    lock.unlock();
    binding = upcalls_.bind(user_, &stream, &stream.caller, &context);
    lock.lock();
  }
  if (binding == IBNEM_BIND_LATER) return false;
  mark_adopted(stream, binding == IBNEM_BOUND ? context : nullptr);
  if (binding == IBNEM_REFUSED) {
    stream.closing = true;
    alert(stream);
  }
  return true;
}

bool Engine::deliver(Stream& stream, Lock& lock) {
  if (!stream.adopted && !bind(stream, lock)) {
    ready_.add(stream);
    return false;
  }
  Fifo<ibnem_op> finished = stream.finished.take_all();
  Fifo<memory::Vbuf> packets = stream.parked.take_all();
  const bool last = stream.concluded && !stream.released;

  lock.unlock();
  while (ibnem_op* op = finished.pop()) {
    std::unique_ptr<Pull>(static_cast<Pull*>(op->pull)).reset();
    upcalls_.complete(op, op->status);
  }
  for (memory::Vbuf* vbuf = packets.front(); vbuf != nullptr; vbuf = vbuf->next) {
    if (stream.context == nullptr) break;
    stream.carried = true;
    upcalls_.deliver(stream.context, reinterpret_cast<char*>(vbuf->data) + wire::kHeaderSize,
                     vbuf->length - wire::kHeaderSize);
  }
  if (last && stream.context != nullptr) {
    upcalls_.ended(stream.context, stream.closing ? nullptr : stream.cause.c_str());
  }
  lock.lock();

  while (memory::Vbuf* vbuf = packets.pop()) {
    adapters_[vbuf->serial]->receives.pool.release(vbuf);
    stream.in.consume(1);
    owing_.add(stream);
  }
  if (last) {
    stream.released = true;
    alert(stream);
  } else {
    pump(stream, Actor::kCaller);
  }
  return true;
}

}  // namespace ibnem::transport
