#include "network.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

constexpr std::uint32_t kQpnsPerNode = 10000;

std::vector<verbs::Port> make_ports(int rank, const Plugs& plugs) {
  std::vector<verbs::Port> ports(plugs.size());
  for (unsigned index = 0; index < ports.size(); ++index) {
    verbs::Port& port = ports[index];
    const Plug& plug = plugs[index];
    port.number = std::count_if(plugs.data(), &plug + 1,
                                [&](const Plug& other) { return other.adapter == plug.adapter; });
    port.name = concat("hca", plug.name < 0 ? plug.adapter : plug.name, ":", port.number);
    port.address.label = verbs::label_of(port.name);
    port.address.ethernet = port.address.needs_grh = !plug.vlans.empty();
    const auto byte = [](auto value) { return static_cast<std::uint8_t>(value); };
    // A port that reaches nobody looks as if it were on subnet 0.
    for (const int vlan : plug.vlans) {
      port.address.gids.push_back({{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, byte(10 + vlan),
                                    byte(std::max(plug.subnet, 0)), byte(rank), byte(index)}});
    }
    if (!port.address.ethernet) {
      port.address.lid = plug.lid != 0 ? plug.lid : 100 * (rank + 1) + index;
      port.address.gids = {
          {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2, 2, 0xc9, 3, 0, byte(rank), 0, byte(index)}}};
    }
    port.address.gigabits = plug.gigabits;
    port.address.adapter = plug.adapter;
    port.address.migrates = plug.migrates;
    port.address.lacks_srq = plug.lacks_srq;
    port.address.active = true;
  }
  return ports;
}

const Settings& prepare(fake::Host& host, Job job) {
  host.adapters.has_segment_qps = job.has_segments;
  host.settings.rc_max = job.rc_max;
  return host.settings;
}

// The port of `node` at which a datagram arrives, if any.
std::optional<unsigned> arrival_port(const Network::Sent& sent, const Node& node) {
  const int subnet = sent.from->plugs[sent.datagram.path.local].subnet;
  for (unsigned port = 0; port < node.plugs.size(); ++port) {
    const wire::PortAddress& address = node.cm.ports()[port].address;
    if (subnet < 0 || node.plugs[port].subnet != subnet || !address.active ||
        address.ethernet != sent.to.ethernet) {
      continue;
    }
    if (!address.ethernet) {
      if (address.lid == sent.to.lid) return port;
      continue;
    }
    const Path path = sent.datagram.path;
    const wire::Gid& target = sent.to.gids[path.remote_bits];
    const wire::Gid& source = sent.datagram.sender.ports[path.local].gids[path.local_bits];
    if (source.bytes[12] == target.bytes[12] &&
        std::find(address.gids.begin(), address.gids.end(), target) != address.gids.end()) {
      return port;
    }
  }
  return {};
}

}  // namespace

Node::Node(Network& network, int rank, Plugs cabling, Job job)
    : plugs(std::move(cabling)),
      log({.rank = rank, .host = concat("node", rank)}),
      cm(prepare(host, job), counters, log, *this, make_ports(rank, plugs),
         {1000U + rank,
          concat("node", rank),
          7,
          rank,
          1U + rank,
          {},
          INT_MAX,
          1,
          job.remote_ranks}),
      network_(network),
      first_qpn_(kQpnsPerNode * (rank + 1)) {
  host.adapters.next_qpn = first_qpn_;
  for (unsigned port = 0; port < plugs.size(); ++port) cm.set_cm_qpn(port, 2);
}

void Node::send(const Datagram& datagram, const verbs::Port& from, const wire::PortAddress& to) {
  const auto decoded = wire::decode(wire::encode(datagram, std::min(from.address.mtu, to.mtu)));
  ASSERT_TRUE(decoded) << "a malformed datagram of type " << static_cast<int>(datagram.type);
  const Network::Sent sent{this, decoded.value_or(Datagram{}), to, network_.now};
  network_.history.push_back(sent);
  if (!network_.loses(sent)) network_.in_flight.push_back(sent);
}

std::shared_ptr<const Transition> Node::connect(verbs::QueuePair& qp, const verbs::Port& port,
                                                const verbs::RcParameters& parameters) {
  auto transition = std::make_shared<Transition>(Transition{!blocks, qp.connect(port, parameters)});
  if (blocks) blocked_.emplace_back(transition, qp.events.owner);
  return transition;
}

std::shared_ptr<ibv_ah> Node::address_for(const Datagram& /*datagram*/,
                                          const verbs::Port& /*port*/) {
  return std::make_shared<ibv_ah>();
}

void Node::unblock() {
  blocks = false;
  for (const auto& [transition, owner] : std::exchange(blocked_, {})) {
    transition->done = true;
    directory.wake(owner);
  }
}

// It is read before and after each slow verb.
TimePoint Node::stopwatch() {
  if (std::exchange(timing_, !timing_)) network_.now += command_time;
  return network_.now;
}

wire::Identity Node::card(std::size_t room) const {
  return *wire::decode_card(wire::encode_card(cm.identity(), room));
}

fake::App& Node::open(const wire::Identity& card, int rank) {
  fake::as_caller();
  const ControlGuard guard(host.control_mutex);
  fake::App& app = host.apps.emplace_back();
  app.stream = &directory.open(card, rank, &app, network_.now);
  app.stream->watched = true;
  return app;
}

fake::App& Node::connect_to(const wire::Identity& card, int tag) {
  fake::as_caller();
  const ControlGuard guard(host.control_mutex);
  fake::App& app = host.apps.emplace_back();
  app.stream = &directory.connect(card, tag, &app, network_.now);
  app.stream->watched = true;
  return app;
}

void Node::receive(const Datagram& datagram) {
  const ControlGuard guard(host.control_mutex);
  directory.receive(datagram, network_.now);
}

void Node::run() {
  if (stopped) return;
  fake::segment_time = network_.now;
  host.reap();
  host.deliver();
  host.on_timer();
  const ControlGuard guard(host.control_mutex);
  due = directory.run(network_.now);
  const DataGuard data(host.shared.mutex);
  if (!host.shared.segments.timers.empty()) due = std::min(due, network_.now + 1ms);
}

void Node::change_port(unsigned port, const std::function<void(wire::PortAddress&)>& change) {
  verbs::Port queried = cm.ports()[port];
  change(queried.address);
  queried.trouble = queried.address.active ? "" : "its link is down";
  if (!cm.update_port(port, queried)) return;
  const auto qp = host.adapters.segment_qps.find(queried.name);
  if (qp != host.adapters.segment_qps.end()) qp->second.fail();
  directory.wake_all();
}

void Node::set_active(unsigned port, bool active) {
  change_port(port, [active](wire::PortAddress& address) { address.active = active; });
}

std::vector<hca::RcQp*> Node::qps() const {
  std::vector<hca::RcQp*> live;
  host.adapters.qps.for_each([&](hca::RcQp& qp) {
    if (qp.state() != hca::RcQp::State::kRetired) live.push_back(&qp);
  });
  return live;
}

hca::RcQp& Node::main_qp() const {
  for (hca::RcQp* qp : qps()) {
    if (qp->route.lane == 0) return *qp;
  }
  throw std::logic_error("there is no main QP");
}

void Node::fail(hca::RcQp& qp, bool path_dead) {
  const DataGuard guard(host.shared.mutex);
  host.streams.owner(qp).fail(qp, "the test broke it", path_dead);
}

Node& Network::add(Plugs plugs, Job job) {
  fake::segment_time = now;
  return nodes.emplace_back(*this, nodes.size(), std::move(plugs), job);
}

Datagram Network::deliver_one() {
  if (in_flight.empty()) throw std::logic_error("no datagram is in flight");
  const Sent sent = in_flight.front();
  in_flight.pop_front();
  for (Node& node : nodes) {
    if (!node.stopped && arrival_port(sent, node) == sent.datagram.path.remote) {
      node.receive(sent.datagram);
    }
  }
  return sent.datagram;
}

// A work request waits, as an adapter's retries do, until the QP at the other end can take it.
bool Network::carry_packets(Node& node) {
  bool any = false;
  for (hca::RcQp* qp : node.qps()) {
    fake::Qp& ours = fake::Qp::of(*qp);
    if (!ours.connected || qp->state() == hca::RcQp::State::kFailed) continue;
    const std::uint32_t qpn = ours.connected->remote_qpn;
    Node& peer = nodes[qpn / kQpnsPerNode - 1];
    hca::RcQp* theirs = peer.host.qp_numbered(qpn);
    if (theirs == nullptr || !fake::Qp::of(*theirs).connected || fake::Qp::of(*theirs).in_error) {
      continue;
    }
    while (!ours.posted.empty()) {
      const fake::Posted request = ours.posted.front();
      ours.posted.pop_front();
      if (request.opcode != IBV_WR_RDMA_READ) peer.host.receive(*theirs, request);
      if (request.signaled) node.host.complete(*qp, request);
      any = true;
    }
  }
  return any;
}

void Network::deliver_segment(const fake::Posted& segment) {
  Node& peer = nodes[segment.remote_qpn / kQpnsPerNode - 1];
  for (const auto& [port, qp] : peer.host.adapters.segment_qps) {
    if (!peer.stopped && qp.state() == hca::SegmentQp::State::kOpen &&
        qp.number() == segment.remote_qpn) {
      peer.host.receive_segment(segment, segment.segment().number % 2 == 0);
    }
  }
}

bool Network::carry_segments(Node& node) {
  bool any = false;
  for (unsigned port = 0; port < node.plugs.size(); ++port) {
    const auto qp = node.host.adapters.segment_qps.find(node.cm.ports()[port].name);
    if (qp == node.host.adapters.segment_qps.end()) continue;
    for (const fake::Posted& segment : node.host.take_sent(qp->second)) {
      any = true;
      const Fate copies = node.plugs[port].subnet < 0 ? Fate{0} : fate(node, segment);
      for (unsigned copy = 0; copy < copies.prompt; ++copy) deliver_segment(segment);
      late_.insert(late_.end(), copies.late, segment);
    }
  }
  return any;
}

void Network::release_late() {
  for (const fake::Posted& segment : std::exchange(late_, {})) deliver_segment(segment);
}

void Network::settle() {
  // An upcall may leave work for the next turn, so one quiet turn is not the end.
  for (unsigned quiet = 0, turns = 0; quiet < 3; ++turns) {
    if (turns == 10000) throw std::logic_error("the network never comes to rest");
    now += 1us;
    bool busy = false;
    for (Node& node : nodes) {
      node.run();
      busy = (carries_packets && carry_packets(node)) || busy;
      busy = carry_segments(node) || busy;
      busy = busy || (!node.stopped && node.due <= now + 1us);
    }
    for (; !in_flight.empty(); busy = true) deliver_one();
    quiet = busy ? 0 : quiet + 1;
  }
}

void Network::advance(Duration span) {
  const TimePoint end = now + span;
  for (settle(); now < end; settle()) {
    TimePoint next = end;
    for (const Node& node : nodes) next = std::min(next, node.stopped ? kNever : node.due);
    now = std::max(now, next);
    for (Node& node : nodes) node.timer_wakeups += node.due <= now ? 1 : 0;
  }
}

fake::App& Network::introduce(Node& from, Node& to) {
  fake::App& app = from.open(to);
  from.host.send(*app.stream, "hello");
  settle();
  return app;
}

std::vector<Network::Sent> Network::sent(Type type) const {
  std::vector<Sent> found;
  std::copy_if(history.begin(), history.end(), std::back_inserter(found),
               [type](const Sent& one) { return one.datagram.type == type; });
  return found;
}

bool TwoNodes::flows(fake::App& from, Duration within) {
  const std::string message = concat("at ", now.time_since_epoch().count());
  a.host.send(*from.stream, message);
  advance(within);
  return std::any_of(b.host.apps.begin(), b.host.apps.end(),
                     [&](const fake::App& app) { return app.received.ends_with(message); });
}

}  // namespace ibnem::connection
