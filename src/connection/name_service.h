#pragma once

#include <unordered_map>

#include "connection/connection_manager.h"
#include "connection/remote.h"

namespace ibnem::connection {

// Finds a process whose business card is out of date. A few ranks of each job serve as its name
// servers: a rank whose ports change tells them, and one that gets no answer from a peer asks them.
// Nothing is sent while all is well. Guarded by the control lock.
class NameService {
 public:
  explicit NameService(ConnectionManager& cm) : cm_(cm) {}

  // Later changes of our ports are news.
  void on_card_written() { revision_ = cm_.revision(); }
  void add_server(const wire::Identity& server);

  // For the types that wire::is_about_names(). Returns the cookie of a process that it has news of.
  std::optional<std::uint64_t> receive(const wire::Datagram& datagram);
  // Empty if it has heard nothing of that process.
  [[nodiscard]] std::vector<wire::PortAddress> ports_of(std::uint64_t cookie) const;
  // Returns when it next needs to run.
  TimePoint step(TimePoint now);

 private:
  struct Server {
    std::uint64_t cookie;
    bool lacks_news = false;
    unsigned turn = 0;  // of its less likely paths
  };

  void learn(const wire::Identity& process);
  void send(Server& server, wire::Datagram datagram);
  TimePoint announce(TimePoint now);
  TimePoint seek(TimePoint now);

  ConnectionManager& cm_;
  std::vector<Server> servers_;
  std::unordered_map<std::uint64_t, Remote> known_;  // by cookie: the servers, and who has moved
  flow::Backoff backoff_;
  TimePoint announce_until_{};
  TimePoint next_seek_{};
  std::uint64_t last_sought_ = 0;
  std::uint16_t revision_ = 0;  // of our ports, as announced
};

}  // namespace ibnem::connection
