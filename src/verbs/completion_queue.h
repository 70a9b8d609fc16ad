#pragma once

#include "verbs/device.h"

namespace ibnem::verbs {

// A completion queue with a channel of its own.
class CompletionQueue {
 public:
  static Result<std::unique_ptr<CompletionQueue>> create(std::shared_ptr<Device> device,
                                                         int entries);

  [[nodiscard]] ibv_cq* get() const { return queue_.get(); }
  [[nodiscard]] int fd() const { return channel_->fd; }
  void clear_events() const;
  // Asks for an event at the next completion. Poll afterwards.
  Status arm() const;

 private:
  std::shared_ptr<Device> device_;
  Channel channel_;
  CqHandle queue_;
};

}  // namespace ibnem::verbs
