#include "connection/connection_manager.h"

#include "connection/paths.h"

namespace ibnem::connection {

wire::StreamKind mirrored(wire::StreamKind kind) {
  using enum wire::StreamKind;
  if (kind == kPeer) return kPeer;
  return kind == kConnect ? kAccept : kConnect;
}

ConnectionManager::ConnectionManager(const Settings& given, Counters& tally, Log& logger,
                                     CmChannel& channel, std::vector<verbs::Port> ports,
                                     const Self& self)
    : settings(given),
      counters(tally),
      log(logger),
      random(self.seed),
      group(self.group),
      rank(self.rank),
      places(flow::PairPlaces::capacity_for(given, self.spare_qps, self.ranks_on_node),
             self.ranks_on_node, flow::PairPlaces::is_small(given, self.remote_ranks)),
      channel_(channel),
      identity_{self.cookie, wire::tidy_host_name(self.host)},
      ports_(std::move(ports)),
      generations_(ports_.size()),
      wall_clock_offset_(self.wall_clock_offset) {
  for (const verbs::Port& port : ports_) identity_.ports.push_back(port.address);
}

void ConnectionManager::publish(unsigned port) {
  ++ports_[port].address.revision;
  identity_.ports[port] = ports_[port].address;
  ++revision_;
  last_changed_ = port;
}

void ConnectionManager::set_cm_qpn(unsigned port, std::uint32_t qpn) {
  ports_[port].address.cm_qpn = qpn;
  publish(port);
}

bool ConnectionManager::update_port(unsigned port, const verbs::Port& queried) {
  const verbs::Port before = ports_[port];
  verbs::Port& now = ports_[port];
  if (queried.address.active) {
    now = queried;
    now.address.adapter = before.address.adapter;
    now.address.cm_qpn = before.address.cm_qpn;
    now.address.revision = before.address.revision;
  } else {
    // A dead port's attributes mean little, and it will most likely come back as it was.
    now.address.active = false;
    now.trouble = queried.trouble;
  }
  if (now.address == before.address && now.gid_indexes == before.gid_indexes &&
      now.pkey_index == before.pkey_index) {
    return false;
  }
  if (now.address.lid != before.address.lid || now.pkey_index != before.pkey_index ||
      now.address.ethernet != before.address.ethernet) {
    strand_qps(port);
  }
  // A RoCE port may gain or lose an address and keep its others.
  for (std::size_t i = 0; i < before.address.gids.size(); ++i) {
    const bool kept = i < now.address.gids.size() &&
                      now.address.gids[i] == before.address.gids[i] &&
                      now.gid_indexes[i] == before.gid_indexes[i];
    if (!kept) ++(now.address.ethernet ? generations_[port].gids[i] : generations_[port].all);
  }
  publish(port);
  return true;
}

void ConnectionManager::send(wire::Datagram datagram, std::uint64_t cookie,
                             std::span<const wire::PortAddress> ports, bool speculative) {
  const wire::Path path = datagram.path;
  if (!usable(identity_.ports, ports, path)) return;
  const std::uint64_t quoted_cookie = datagram.sender.cookie;
  datagram.sender = identity_;
  if (datagram.refusal == wire::Refusal::kWrongCookie) datagram.sender.cookie = quoted_cookie;
  datagram.target_cookie = cookie;
  datagram.group = group;
  datagram.rank = rank;
  if (datagram.list_from >= ports_.size()) datagram.list_from = last_changed_;
  if (speculative) {
    channel_.explore(datagram, ports_[path.local], ports[path.remote]);
  } else {
    channel_.send(datagram, ports_[path.local], ports[path.remote]);
  }
}

std::shared_ptr<const Transition> ConnectionManager::connect(
    verbs::QueuePair& qp, const verbs::Port& port, const verbs::RcParameters& parameters) {
  std::shared_ptr<const Transition> transition;
  time_verbs([&] { transition = channel_.connect(qp, port, parameters); });
  return transition;
}

std::shared_ptr<ibv_ah> ConnectionManager::address_for(const wire::Datagram& handshake) {
  const wire::Path path = handshake.path.mirrored();
  if (!usable(identity_.ports, handshake.sender.ports, path)) return nullptr;
  return channel_.address_for(handshake, ports_[path.local]);
}

void ConnectionManager::begin_turn(TimePoint now) {
  constexpr Duration kUsualLateness = 100ms;
  if (std::exchange(turn_, now) == now) return;
  const TimePoint due = std::exchange(turn_due_, kNever);
  const Duration stopped = now - kUsualLateness > due ? now - due : Duration{};
  inattention_ += std::max(std::exchange(in_verbs_, {}), stopped);
}

wire::Datagram ConnectionManager::reply_to(const wire::Datagram& question, wire::Type type) {
  wire::Datagram datagram;
  datagram.type = type;
  // A stranger gets its wrong cookie back, by which it finds its stream, and does not learn ours.
  datagram.sender.cookie = question.target_cookie;
  datagram.path = question.path.mirrored();
  datagram.kind = mirrored(question.kind);
  datagram.incarnation = question.incarnation;
  datagram.lane = question.lane;
  datagram.epoch = question.epoch;
  datagram.list_from = question.first_unknown;
  return datagram;
}

void ConnectionManager::answer(const wire::Datagram& question, wire::Type type,
                               wire::Refusal refusal) {
  wire::Datagram datagram = reply_to(question, type);
  datagram.refusal = refusal;
  send(datagram, question.sender.cookie, question.sender.ports);
}

}  // namespace ibnem::connection
