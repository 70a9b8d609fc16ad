// Connection managers on fake queue pairs, joined by a fake fabric with a clock of its own.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "../fakes.h"
#include "connection/directory.h"

namespace ibnem::connection {

using testing::ElementsAre;
using testing::HasSubstr;
using wire::Datagram;
using wire::Path;
using wire::Refusal;
using wire::Type;

// A port, and what it is cabled to.
struct Plug {
  std::uint8_t adapter = 0;
  int subnet = 0;  // a negative one reaches nobody
  std::uint16_t gigabits = 100;
  bool migrates = false;
  // Any make it a RoCE port. It has a GID on each, and they do not reach each other.
  std::vector<int> vlans{};
  int name = -1;          // its adapter's number in its name, if that is not `adapter`
  std::uint16_t lid = 0;  // 0 for one that is unique
  bool lacks_srq = false;
};
using Plugs = std::vector<Plug>;

// How a process comes by its RC queue pairs. By default it has one for each peer, and no segments.
struct Job {
  bool has_segments = false;
  std::uint64_t rc_max = kAuto;
  int remote_ranks = 0;
};

class Network;

// One process. Its calls take the control lock, as the service threads and the C interface do.
class Node final : public CmChannel {
 public:
  Node(Network& network, int rank, Plugs cabling, Job job);

  void send(const Datagram& datagram, const verbs::Port& from,
            const wire::PortAddress& to) override;

  std::shared_ptr<const Transition> connect(verbs::QueuePair& qp, const verbs::Port& port,
                                            const verbs::RcParameters& parameters) override;
  std::shared_ptr<ibv_ah> address_for(const Datagram& datagram, const verbs::Port& port) override;
  TimePoint stopwatch() override;
  // Ends the transitions that `blocks` has held up.
  void unblock();

  // What its business card says.
  [[nodiscard]] wire::Identity card(std::size_t room = wire::kMaxCard) const;
  fake::App& open(const Node& peer) { return open(peer.card(), peer.cm.rank); }
  fake::App& open(const wire::Identity& card, int rank);
  fake::App& connect_to(const wire::Identity& card, int tag);
  void receive(const Datagram& datagram);
  // Runs what is due, and notes when it next must.
  void run();
  // A port event.
  void change_port(unsigned port, const std::function<void(wire::PortAddress&)>& change);
  void set_active(unsigned port, bool active);

  // The QPs that are not retired.
  [[nodiscard]] std::vector<hca::RcQp*> qps() const;
  // The one of lane 0. There must be one.
  [[nodiscard]] hca::RcQp& main_qp() const;
  [[nodiscard]] unsigned qps_made() const { return host.adapters.next_qpn - first_qpn_; }
  // As a failed completion does.
  void fail(hca::RcQp& qp, bool path_dead);

  Plugs plugs;
  fake::Host host;
  Counters counters{};
  Log log;
  ConnectionManager cm;
  Directory directory{host.plane, cm};
  TimePoint due = kNever;
  unsigned timer_wakeups = 0;
  bool stopped = false;     // it runs nothing, and datagrams to it are lost
  bool blocks = false;      // a move to RTR does, as for a neighbour that does not resolve
  Duration command_time{};  // that each slow verb adds to the network's clock

 private:
  std::vector<std::pair<std::shared_ptr<Transition>, std::uint32_t>> blocked_;  // with owners
  bool timing_ = false;
  Network& network_;
  std::uint32_t first_qpn_;
};

class Network {
 public:
  struct Sent {
    Node* from;
    Datagram datagram;
    wire::PortAddress to;
    TimePoint at;
  };

  // A later node has a higher cookie, and so is the leader of its streams with earlier ones.
  Node& add(Plugs plugs = {{}}, Job job = {});

  // Delivers the oldest datagram in flight, and returns it.
  Datagram deliver_one();
  // Delivers datagrams and packets until none is left. No time passes to speak of.
  void settle();
  // The same, while the clock goes from each timer to the next.
  void advance(Duration span);
  // Sends a message, and returns the sender's stream once the network has settled.
  fake::App& introduce(Node& from, Node& to);
  // Of all that were ever sent.
  [[nodiscard]] std::vector<Sent> sent(Type type) const;

  TimePoint now = TimePoint() + 1h;
  std::deque<Node> nodes;
  std::deque<Sent> in_flight;
  std::vector<Sent> history;
  std::function<bool(const Sent&)> loses = [](const Sent&) { return false; };
  bool carries_packets = true;
  // How many copies of a segment arrive: at once, and after those that follow it.
  struct Fate {
    unsigned prompt = 1;
    unsigned late = 0;
  };
  std::function<Fate(const Node& from, const fake::Posted&)> fate =
      [](const Node&, const fake::Posted&) { return Fate{}; };
  // Delivers the late copies so far.
  void release_late();

 private:
  bool carry_packets(Node& node);
  bool carry_segments(Node& node);
  void deliver_segment(const fake::Posted& segment);

  std::vector<fake::Posted> late_;
};

// Two nodes, of which b is the leader.
class TwoNodes : public testing::Test, public Network {
 protected:
  explicit TwoNodes(const Plugs& plugs = {{}}, Job job = {})
      : a(add(plugs, job)), b(add(plugs, job)) {}

  // Whether a message from `a` arrives, after all that was sent before, within so long.
  bool flows(fake::App& from, Duration within = 0s);
  void lose_all(Type type) {
    loses = [type](const Sent& one) { return one.datagram.type == type; };
  }
  void lose_none() {
    loses = [](const Sent&) { return false; };
  }

  Node& a;
  Node& b;
};

}  // namespace ibnem::connection
