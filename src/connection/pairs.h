#pragma once

#include "connection/rails.h"

namespace ibnem::connection {

// Which RC queue pairs a stream has: its bid for a place among the RC_MAX, and its rails. A place
// is for the main connection's QP, or where that cannot be, for rails alone.
class Pairs {
 public:
  // Returns when it next needs to run.
  TimePoint step(Connection& main, Events events, TimePoint now);
  // Whether the last step found that it has earned a place.
  [[nodiscard]] bool bids() const { return bids_; }
  // Returns false if none is free.
  bool take_place(Connection& main, TimePoint now);
  void deny_place(const Connection& main);
  // For a main connection that is up.
  void yield_place(Connection& main, TimePoint now);
  // The peer has no place for it.
  static void on_refusal(Connection& main, const wire::Datagram& refusal, TimePoint now);

  // Null until the first is wanted.
  [[nodiscard]] Rails* rails() const { return rails_.get(); }
  Rails& rails_for(const Connection& main);
  // Both give up the rails and the place. Only the first tells the peer.
  void release(const Connection& main);
  void drop(const Connection& main);

 private:
  std::unique_ptr<Rails> rails_;
  bool bids_ = false;
};

}  // namespace ibnem::connection
