#include "connection/ud_channel.h"

namespace ibnem::connection {

Status UdChannel::open(unsigned port, const std::shared_ptr<verbs::Device>& device,
                       const verbs::Port& state) {
  auto created = hca::UdQp::create(device, state);
  if (!created) return created.error();
  ports_[port] = {device, std::move(*created)};
  return {};
}

void UdChannel::close(unsigned port) {
  ports_[port] = {};
  addresses_.forget(port);
}

void UdChannel::post(const wire::Datagram& datagram, const verbs::Port& from,
                     const wire::PortAddress& to, bool speculative) {
  const wire::Path path = datagram.path;
  if (qp(path.local) == nullptr) return;
  // Closing the port forgets its addresses, and with them whatever waits here.
  addresses_.with_handle({ports_[path.local].device, path.local,
                          verbs::address_vector(from, path.local_bits, to, path.remote_bits),
                          to.ethernet, speculative},
                         [ud = qp(path.local), qpn = to.cm_qpn,
                          bytes = wire::encode(datagram, std::min(from.address.mtu, to.mtu))](
                             const AddressCache::Handle& handle) { ud->send(bytes, handle, qpn); });
}

std::shared_ptr<ibv_ah> UdChannel::address_for(const wire::Datagram& datagram,
                                               const verbs::Port& port) {
  const wire::Path path = datagram.path.mirrored();
  if (qp(path.local) == nullptr) return nullptr;
  const wire::PortAddress& to = datagram.sender.ports[path.remote];
  const AddressCache::Request request{
      ports_[path.local].device, path.local,
      verbs::address_vector(port, path.local_bits, to, path.remote_bits), to.ethernet, false};
  if (AddressCache::Handle handle = addresses_.find(request)) return handle;
  if (request.may_block) {
    addresses_.with_handle(
        request, [this, datagram](const AddressCache::Handle&) { resolved_.push_back(datagram); });
  }
  return nullptr;
}

// On RoCE the move to RTR resolves the neighbour again, and blocks if that has just gone.
std::shared_ptr<const Transition> UdChannel::connect(verbs::QueuePair& qp, const verbs::Port& port,
                                                     const verbs::RcParameters& parameters) {
  if (!port.address.ethernet) return CmChannel::connect(qp, port, parameters);
  const auto transition = std::make_shared<Transition>(Transition{false, Error{"out of memory"}});
  calls_.start(
      [transition, &qp, port, parameters] { transition->status = qp.connect(port, parameters); },
      [this, transition, owner = qp.events.owner] {
        transition->done = true;
        connected_.push_back(owner);
      },
      port.address.adapter);
  return transition;
}

std::vector<std::uint32_t> UdChannel::collect() {
  calls_.collect();
  return std::exchange(connected_, {});
}

std::vector<std::optional<wire::Datagram>> UdChannel::receive(unsigned port) {
  std::vector<std::optional<wire::Datagram>> datagrams;
  for (const std::vector<std::byte>& bytes : qp(port)->receive()) {
    std::optional<wire::Datagram>& datagram = datagrams.emplace_back(wire::decode(bytes));
    // Subnets reuse LIDs, so a datagram for our port on one may come to our port on another.
    if (datagram && datagram->path.remote != port) datagram.reset();
    if (!datagram) continue;
    const wire::PortAddress& source = datagram->sender.ports[datagram->path.local];
    if (source.ethernet) addresses_.revive(port, source.gids[datagram->path.local_bits]);
  }
  return datagrams;
}

}  // namespace ibnem::connection
