#include "connection/background_calls.h"

namespace ibnem::connection {

void BackgroundCalls::start(std::function<void()> call, std::function<void()> then,
                            unsigned group) {
  Call& entry = calls_.emplace_back();
  entry.then = std::move(then);
  entry.group = group;
  const auto body = [this, &entry, call = std::move(call)] {
    try {
      call();
    } catch (const std::bad_alloc&) {
      // The call leaves its result as it was preset, which is a failure.
    }
    entry.returned = true;
    wakeup_.signal();
  };
  if (auto thread = Thread::start("ibnem-resolve", body)) {
    entry.thread = std::move(*thread);
  } else {
    body();
  }
}

void BackgroundCalls::collect() {
  for (auto call = calls_.begin(); call != calls_.end();) {
    if (!call->returned) {
      ++call;
      continue;
    }
    call->thread.join();
    const std::function<void()> then = std::move(call->then);
    call = calls_.erase(call);
    then();
  }
}

void BackgroundCalls::await(unsigned group) {
  for (Call& call : calls_) {
    if (call.group == group) call.thread.join();
  }
}

}  // namespace ibnem::connection
