#pragma once

#include <deque>
#include <map>

#include "connection/background_calls.h"
#include "support/clock.h"
#include "verbs/port.h"

namespace ibnem::connection {

// The address handles of all RoCE ports, and the addresses that have failed to resolve. There
// ibv_create_ah waits about a second for a neighbour that is not there, so it runs in the
// background. An InfiniBand handle resolves nothing, and is made for each datagram: keeping them
// would add half to a peer's state. Guarded by the control lock.
class AddressCache {
 public:
  using Handle = std::shared_ptr<ibv_ah>;
  struct Request {
    std::shared_ptr<verbs::Device> device;
    unsigned port;  // among the process's
    ibv_ah_attr vector;
    bool may_block;
    bool speculative;  // it may wait while many others are being resolved
  };

  explicit AddressCache(BackgroundCalls& calls) : calls_(calls) {}

  // Calls `use` with the address's handle: at once, or when it is resolved, or never if that fails
  // or has failed lately.
  void with_handle(const Request& request, std::function<void(const Handle&)> use);
  // Null unless it can be had with no wait.
  [[nodiscard]] Handle find(const Request& request) const;
  // A datagram has come from there, so whatever failed before may work now.
  void revive(unsigned port, const wire::Gid& gid);
  // For a port that has changed. A handle holds on to its source GID, and to its adapter.
  void forget(unsigned port);

 private:
  // The port, the destination GID, and the source GID's index.
  using Key = std::tuple<unsigned, decltype(wire::Gid::bytes), unsigned>;
  struct Entry {
    Request request;
    Handle handle;
    TimePoint resolve_after{};
    TimePoint resolving_since = kNever;
    unsigned failures = 0;  // in a row
    bool deferred = false;
    std::vector<std::function<void(const Handle&)>> waiting;
  };

  static Key key_of(const Request& request);
  void resolve(const std::shared_ptr<Entry>& entry, bool speculative);
  static void settle(Entry& entry, Handle handle);
  void resolve_deferred();

  BackgroundCalls& calls_;
  std::map<Key, std::shared_ptr<Entry>> entries_;
  std::deque<std::weak_ptr<Entry>> deferred_;
  unsigned speculating_ = 0;
};

}  // namespace ibnem::connection
