#include "connection/connection_manager.h"

#include "connection/paths.h"
#include "support/system.h"

namespace ibnem::connection {

wire::StreamKind mirrored(wire::StreamKind kind) {
  using enum wire::StreamKind;
  if (kind == kPeer) return kPeer;
  return kind == kConnect ? kAccept : kConnect;
}

ConnectionManager::ConnectionManager(const Settings& given, Counters& tally, Log& logger,
                                     std::vector<verbs::Port> ports)
    : settings(given),
      counters(tally),
      log(logger),
      random(random_cookie()),
      identity_{random_cookie(), 0, wire::tidy_host_name(host_name())},
      ports_(std::move(ports)),
      cm_qps_(ports_.size()),
      generations_(ports_.size()) {
  for (const verbs::Port& port : ports_) identity_.ports.push_back(port.address);
}

void ConnectionManager::publish(unsigned port) {
  identity_.ports[port] = ports_[port].address;
  ++identity_.revision;
}

Status ConnectionManager::open_cm_qps(unsigned adapter,
                                      const std::shared_ptr<verbs::Device>& device) {
  for (unsigned port = 0; port < ports_.size(); ++port) {
    if (ports_[port].address.adapter != adapter || cm_qps_[port]) continue;
    auto cm_qp = CmQp::create(device, ports_[port]);
    if (!cm_qp) return cm_qp.error();
    cm_qps_[port] = std::move(*cm_qp);
    ports_[port].address.cm_qpn = cm_qps_[port]->number();
    publish(port);
  }
  return {};
}

bool ConnectionManager::refresh(unsigned port, const verbs::Device* device) {
  const verbs::Port before = ports_[port];
  verbs::Port& now = ports_[port];
  const verbs::Port queried =
      device != nullptr ? verbs::query_port(*device, before.number, settings) : verbs::Port{};
  if (queried.address.active) {
    now = queried;
    now.address.adapter = before.address.adapter;
    now.address.cm_qpn = before.address.cm_qpn;
  } else {
    // A dead port's attributes mean little, and it will most likely come back as it was.
    now.address.active = false;
    now.trouble = device != nullptr ? queried.trouble : "its adapter has failed";
  }
  const bool moved = now.address.lid != before.address.lid ||
                     now.address.gid != before.address.gid || now.gid_index != before.gid_index ||
                     now.pkey_index != before.pkey_index;
  if (!moved && now.address == before.address) return false;
  if (moved) strand_qps(port);
  if (cm_qps_[port] && now.pkey_index != before.pkey_index) {
    cm_qps_[port]->restart(now).ignore();  // on failure it asks for another
  }
  publish(port);
  return true;
}

void ConnectionManager::send(wire::Datagram datagram, std::uint64_t cookie,
                             std::span<const verbs::PortAddress> ports) {
  const wire::Path path = datagram.path;
  if (!PathMap{identity_.ports, ports}.usable(path) || !cm_qps_[path.local]) return;
  const std::uint64_t quoted_cookie = datagram.sender.cookie;
  datagram.sender = identity_;
  if (datagram.refusal == wire::Refusal::kWrongCookie) datagram.sender.cookie = quoted_cookie;
  datagram.target_cookie = cookie;
  datagram.group = group;
  datagram.rank = rank;
  const verbs::PortAddress& remote = ports[path.remote];
  cm_qps_[path.local]->send(
      datagram,
      verbs::address_vector(ports_[path.local], path.local_bits, remote, path.remote_bits),
      remote.cm_qpn);
}

void ConnectionManager::answer(const wire::Datagram& question, wire::Type type,
                               wire::Refusal refusal) {
  wire::Datagram datagram;
  datagram.type = type;
  datagram.refusal = refusal;
  // A stranger gets its wrong key back, by which it finds its stream, and does not learn ours.
  datagram.sender.cookie = question.target_cookie;
  datagram.path = question.path.mirrored();
  datagram.kind = mirrored(question.kind);
  datagram.incarnation = question.incarnation;
  datagram.lane = question.lane;
  datagram.epoch = question.epoch;
  send(datagram, question.sender.cookie, question.sender.ports);
}

}  // namespace ibnem::connection
