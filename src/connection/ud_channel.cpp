#include "connection/ud_channel.h"

namespace ibnem::connection {

Status UdChannel::open(unsigned port, const std::shared_ptr<verbs::Device>& device,
                       const verbs::Port& state) {
  auto created = hca::UdQp::create(device, state);
  if (!created) return created.error();
  qps_[port] = std::move(*created);
  return {};
}

void UdChannel::send(const wire::Datagram& datagram, const verbs::Port& from,
                     const wire::PortAddress& to) {
  const wire::Path path = datagram.path;
  if (!qps_[path.local]) return;
  qps_[path.local]->send(wire::encode(datagram),
                         verbs::address_vector(from, path.local_bits, to, path.remote_bits),
                         to.cm_qpn);
}

std::vector<std::optional<wire::Datagram>> UdChannel::receive(unsigned port) {
  std::vector<std::optional<wire::Datagram>> datagrams;
  for (const std::vector<std::byte>& bytes : qps_[port]->receive()) {
    std::optional<wire::Datagram>& datagram = datagrams.emplace_back(wire::decode(bytes));
    if (datagram && datagram->path.remote != port) datagram.reset();
  }
  return datagrams;
}

}  // namespace ibnem::connection
