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
      channel_(channel),
      identity_{self.cookie, 0, wire::tidy_host_name(self.host)},
      ports_(std::move(ports)),
      generations_(ports_.size()) {
  for (const verbs::Port& port : ports_) identity_.ports.push_back(port.address);
}

void ConnectionManager::publish(unsigned port) {
  identity_.ports[port] = ports_[port].address;
  ++identity_.revision;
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
  } else {
    // A dead port's attributes mean little, and it will most likely come back as it was.
    now.address.active = false;
    now.trouble = queried.trouble;
  }
  const bool moved = now.address.lid != before.address.lid ||
                     now.address.gid != before.address.gid || now.gid_index != before.gid_index ||
                     now.pkey_index != before.pkey_index;
  if (!moved && now.address == before.address) return false;
  if (moved) strand_qps(port);
  publish(port);
  return true;
}

void ConnectionManager::send(wire::Datagram datagram, std::uint64_t cookie,
                             std::span<const wire::PortAddress> ports) {
  const wire::Path path = datagram.path;
  if (!PathMap{identity_.ports, ports}.usable(path)) return;
  const std::uint64_t quoted_cookie = datagram.sender.cookie;
  datagram.sender = identity_;
  if (datagram.refusal == wire::Refusal::kWrongCookie) datagram.sender.cookie = quoted_cookie;
  datagram.target_cookie = cookie;
  datagram.group = group;
  datagram.rank = rank;
  channel_.send(datagram, ports_[path.local], ports[path.remote]);
}

void ConnectionManager::answer(const wire::Datagram& question, wire::Type type,
                               wire::Refusal refusal) {
  wire::Datagram datagram;
  datagram.type = type;
  datagram.refusal = refusal;
  // A stranger gets its wrong cookie back, by which it finds its stream, and does not learn ours.
  datagram.sender.cookie = question.target_cookie;
  datagram.path = question.path.mirrored();
  datagram.kind = mirrored(question.kind);
  datagram.incarnation = question.incarnation;
  datagram.lane = question.lane;
  datagram.epoch = question.epoch;
  send(datagram, question.sender.cookie, question.sender.ports);
}

}  // namespace ibnem::connection
