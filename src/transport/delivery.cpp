// The calling thread's upcalls and its sleep. Upcalls may send, so they run without the lock.
#include "transport/engine.h"

namespace ibnem::transport {

bool Engine::deliver_ready(Lock& lock) {
  bool delivered = false;
  if (std::exchange(delivering_, true)) return false;
  for (unsigned left = ready_.size(); left > 0 && !ready_.empty(); --left) {
    delivered = deliver(*ready_.pop(), lock) || delivered;
  }
  delivering_ = false;
  return delivered;
}

// The completion events go to the service threads, which pass them on.
void Engine::sleep(Duration longest) {
  Lock lock(mutex_);
  for (const auto& adapter : adapters_) {
    if (adapter->polled == nullptr) continue;
    if (!adapter->completions->arm()) adapter->queues_failed = true;
    if (drain(*adapter) != 0) return;
  }
  if (!ready_.empty() && backlog_ == 0) return;  // a stream that is yet to be bound stays listed
  asleep_ = true;
  ++counters_.idle_sleeps;
  woken_.wait_for(lock, longest);
  asleep_ = false;
}

void Engine::wake_caller_if_due() {
  const Guard guard(mutex_);
  if (asleep_ && !ready_.empty()) woken_.notify_one();
}

// Returns false if the caller is not ready for the stream yet.
bool Engine::bind(Stream& stream, Lock& lock) {
  void* context = nullptr;
  ibnem_binding binding = IBNEM_REFUSED;
  if (!finalizing_) {
    lock.unlock();
    binding = upcalls_.bind(user_, &stream, stream.caller.get(), &context);
    lock.lock();
  }
  if (binding == IBNEM_BIND_LATER) return false;
  mark_adopted(stream, binding == IBNEM_BOUND ? context : nullptr);
  if (binding == IBNEM_REFUSED) {
    stream.closing = true;
    notify(stream);
  }
  return true;
}

bool Engine::deliver(Stream& stream, Lock& lock) {
  if (!stream.adopted && !bind(stream, lock)) {
    ready_.add(stream);
    return false;
  }
  Fifo<ibnem_op> finished = stream.finished.take_all();
  Fifo<memory::Vbuf> packets = stream.backlog.take_all();
  const bool last = stream.concluded && !stream.released;

  lock.unlock();
  while (ibnem_op* op = finished.pop()) {
    std::unique_ptr<Get>(static_cast<Get*>(op->get)).reset();
    upcalls_.complete(op, op->status);
  }
  for (memory::Vbuf* vbuf = packets.front(); vbuf != nullptr; vbuf = vbuf->next) {
    if (stream.context == nullptr) break;
    stream.carried = true;
    upcalls_.deliver(stream.context, reinterpret_cast<char*>(vbuf->data) + vbuf->start,
                     vbuf->length - vbuf->start);
  }
  if (last && stream.context != nullptr) {
    upcalls_.ended(stream.context, stream.closing ? nullptr : stream.cause.c_str());
  }
  lock.lock();

  while (memory::Vbuf* vbuf = packets.pop()) {
    adapters_[vbuf->serial]->receives.pool.release(vbuf);
    if (stream.held) {
      ++stream.withheld;
    } else {
      stream.in.consume(1);
    }
    ack_pending_.add(stream);
  }
  if (last) {
    stream.released = true;
    notify(stream);
  } else {
    progress(stream, Actor::kCaller);
  }
  return true;
}

}  // namespace ibnem::transport
