#pragma once

#include <set>
#include <vector>

#include "stream/tx_queue.h"

namespace ibnem::stream {

// The control messages that a stream has yet to send.
class ControlQueue {
 public:
  // Drops a want that the peer knows of already.
  void push(wire::ControlMessage message) {
    using enum wire::ControlMessage::Type;
    if (message.type == kWant) {
      if (!wants_.emplace(message.context, message.value).second) return;
    } else if (message.type == kHold || message.type == kResume) {
      wants_.erase(wants_.lower_bound({message.context, 0}),
                   wants_.upper_bound({message.context, UINT32_MAX}));
    }
    outbox_.push_back(message);
  }
  [[nodiscard]] bool empty() const { return outbox_.empty(); }
  void send(TxQueue& tx) {
    while (const std::size_t sent = empty() ? 0 : tx.send_control(outbox_)) {
      outbox_.erase(outbox_.begin(), outbox_.begin() + sent);
    }
  }
  void clear() { outbox_.clear(); }

 private:
  std::vector<wire::ControlMessage> outbox_;
  std::set<std::pair<std::uint16_t, std::uint32_t>> wants_;  // contexts and tags
};

}  // namespace ibnem::stream
