#pragma once

#include <forward_list>

#include "connection/connection.h"
#include "connection/path_search.h"

namespace ibnem::connection {

// A stream's further connections, over which large reads are striped. They are made when a large
// message wants them. A broken one is simply dropped, since its reads are repeated on the others.
// Where an adapter has no SRQ, they are the stream's only RC queue pairs.
class Rails {
 public:
  // A large message carries an rkey for so many adapters.
  static constexpr int kMostAdapters = IBNEM_MAX_RKEYS;

  explicit Rails(const Connection& main) : main_(main), context_(main.lane().context) {}

  void receive(const wire::Datagram& datagram, TimePoint now);
  void on_pong(wire::Path path, TimePoint now);
  // Returns when it next needs to run.
  TimePoint step(const Events& events, TimePoint now);
  // Whether any is in that state.
  [[nodiscard]] bool has_state(State state) const;
  void drop_all();
  // Also tells the peer, over the main connection's path.
  void release_all();
  // Adds the local adapters that they run on to a bit mask, up to the most.
  [[nodiscard]] std::uint16_t add_adapters(std::uint16_t mask) const;

 private:
  // Makes it if there is none.
  Connection& on_lane(std::uint8_t lane);
  [[nodiscard]] bool lane_is_free(std::uint8_t lane) const;
  [[nodiscard]] bool has_failed(wire::Path path) const;
  // One path for each pair of ports in use, the main connection's first.
  [[nodiscard]] std::vector<wire::Path> pairs_in_use(bool only_up) const;
  // The paths for one more pair of ports, the best first, and the pings that would qualify others.
  struct Choices {
    std::vector<wire::Path> rails;
    std::vector<wire::Path> crossings;
  };
  [[nodiscard]] Choices choices(TimePoint now) const;

  void open(wire::Path path, unsigned qp, TimePoint now);
  void follow_main();
  TimePoint extend(TimePoint now);
  void fill_ports(TimePoint now);
  TimePoint ping_failed(TimePoint now);
  TimePoint step_rail(Connection& rail, const Events& events, TimePoint now);

  const Connection& main_;
  PeerContext& context_;
  std::forward_list<Connection> rails_;
  std::unique_ptr<PathSearch> search_;
  std::vector<wire::Path> failed_;  // not tried again until they answer a ping
  TimePoint extend_at_{};
  TimePoint next_ping_ = kNever;
  // What the choice of rails rests on.
  std::uint32_t revisions_ = 0;
  wire::Path main_path_;
  std::uint16_t main_gigabits_ = 0;
};

}  // namespace ibnem::connection
