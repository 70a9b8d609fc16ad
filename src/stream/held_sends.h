#pragma once

#include <ibnem/ibnem.h>

#include <map>
#include <set>

#include "support/fifo.h"

namespace ibnem::stream {

// The messages that a peer has asked us to keep, because it has too many that it did not expect.
// Other traffic and other contexts overtake them, but nothing overtakes within a context.
//
// `queue` is what is about to be sent, and its first may be partly sent.
class HeldSends {
 public:
  using Ops = Fifo<ibnem_op>;

  // While it is, every send must go through submit().
  [[nodiscard]] bool active() const { return !flows_.empty(); }
  [[nodiscard]] bool has_ops() const { return count_ != 0; }

  void hold(std::uint16_t context, Ops& queue);
  void want(std::uint16_t context, std::int32_t tag);
  void resume(std::uint16_t context);

  // Keeps the send, or queues it.
  void submit(ibnem_op& op, Ops& queue);
  // Queues the next of each context that may go: no more, since another hold may come.
  void release_next(Ops& queue);
  void release_all(Ops& queue);

 private:
  struct Flow {
    Ops ops;
    std::set<std::int32_t> wanted;
    ibnem_op* last_unwanted = nullptr;  // nor is any before it wanted
    bool held = false;
  };

  static ibnem_op* first_wanted(Flow& flow);
  // All of them, if `last` is null.
  void release_through(Flow& flow, const ibnem_op* last, Ops& queue);

  std::map<std::uint16_t, Flow> flows_;  // by context
  std::size_t count_ = 0;
};

}  // namespace ibnem::stream
