// First handshakes among several nodes, under every fault at once.
#include "../property.h"
#include "network.h"

namespace ibnem::connection {
namespace {

constexpr std::size_t kNodes = 3;

class Storm : public Network {
 public:
  explicit Storm(std::mt19937& random) : random_(random) {
    const std::array<std::uint64_t, 3> limits{0, 1, kAuto};
    const Job job{true, limits.at(random() % limits.size()), random() % 4 == 0 ? 100 : 2};
    const Plugs plugs(1 + random() % 2);
    while (nodes.size() < kNodes) add(plugs, job);
    loses = [this](const Sent&) { return random_() % 3 == 0; };
  }

  // Datagrams go one at a time, so that a fault can strike between any two.
  void make_a_move() {
    Node& node = any_node();
    const unsigned move = random_() % 16;
    if (move < 2) {
      send(node, any_node());
    } else if (move < 5) {
      if (!node.qps().empty()) node.qps().front()->verbs().events.failure = "the test broke it";
      node.directory.wake_all();
    } else if (move == 5) {
      const unsigned port = random_() % node.plugs.size();
      node.set_active(port, !node.cm.ports()[port].address.active);
    } else if (move == 6) {
      if (!history.empty()) in_flight.push_back(history[random_() % history.size()]);
    } else if (move == 7) {
      advance(1ms * (random_() % 30));
    } else if (!in_flight.empty()) {
      deliver_one();
    }
    node.run();
  }

  // Whether all that was sent arrives, once the faults have ended.
  bool recovers() {
    loses = [](const Sent&) { return false; };
    for (Node& node : nodes) {
      for (unsigned port = 0; port < node.plugs.size(); ++port) node.set_active(port, true);
    }
    for (int turn = 0; turn < 100 && received() != sent_; ++turn) {
      advance(200ms);
      run_out_of_retries();
    }
    return received() == sent_;
  }

 private:
  Node& any_node() { return nodes[random_() % kNodes]; }

  void send(Node& from, Node& to) {
    if (&from == &to) return;
    fake::App*& app = apps_[{&from, &to}];
    for (fake::App& accepted : from.host.apps) {
      if (app == nullptr && accepted.caller.rank == to.cm.rank && !is_opened(accepted)) {
        app = &accepted;
      }
    }
    if (app == nullptr) app = &from.open(to);
    from.host.send(*app->stream, "x");
    ++sent_;
  }

  [[nodiscard]] bool is_opened(const fake::App& app) const {
    return std::any_of(apps_.begin(), apps_.end(),
                       [&](const auto& entry) { return entry.second == &app; });
  }

  [[nodiscard]] std::size_t received() const {
    std::size_t bytes = 0;
    for (const Node& node : nodes) {
      for (const fake::App& app : node.host.apps) bytes += app.received.size();
    }
    return bytes;
  }

  void run_out_of_retries() {
    for (Node& node : nodes) {
      for (hca::RcQp* qp : node.qps()) {
        if (!fake::Qp::of(*qp).posted.empty()) node.fail(*qp, true);
      }
    }
  }

  std::mt19937& random_;
  std::map<std::pair<const Node*, const Node*>, fake::App*> apps_;
  std::size_t sent_ = 0;
};

TEST(Beginnings, EveryMessageArrivesOnceTheFaultsHaveEnded) {
  for_all_seeds([](std::mt19937& random) {
    Storm storm(random);
    for (unsigned moves = 5 + random() % 60; moves > 0; --moves) storm.make_a_move();
    EXPECT_TRUE(storm.recovers());
  });
}

}  // namespace
}  // namespace ibnem::connection
