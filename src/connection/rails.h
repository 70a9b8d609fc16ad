#pragma once

#include <forward_list>

#include "connection/connection.h"

namespace ibnem::connection {

// A stream's further connections, over which large reads are striped. They are made when a large
// message wants them. A broken one is simply dropped, since its reads are repeated on the others.
class Rails {
 public:
  void receive(const Connection& main, const wire::Datagram& datagram, TimePoint now);
  // Returns when it next needs to run.
  TimePoint step(const Connection& main, const Events& events, TimePoint now);
  void drop_all();
  // Also tells the peer, over the main connection's path.
  void release_all(const Connection& main);

 private:
  // Makes it if there is none.
  Connection& on_lane(PeerContext& context, std::uint8_t lane);
  void open_missing(const Connection& main, TimePoint now);

  std::forward_list<Connection> rails_;
};

}  // namespace ibnem::connection
