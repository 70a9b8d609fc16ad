#include "connection/remote.h"

#include <algorithm>
#include <numeric>

#include "wire/port_list.h"

namespace ibnem::connection {

void Remote::store(std::string_view host, const std::vector<wire::PortAddress>& ports) {
  std::vector<std::uint8_t> order(ports.size());
  std::iota(order.begin(), order.end(), 0);
  wire::Writer writer;
  writer.append(std::as_bytes(std::span(host)));
  wire::write_ports(writer, ports, order, UINT16_MAX);
  host_size_ = host.size();
  size_ = writer.bytes().size();
  bytes_ = std::make_unique<std::byte[]>(size_);
  std::copy_n(writer.bytes().begin(), size_, bytes_.get());
  const auto unknown = std::find_if(ports.begin(), ports.end(),
                                    [](const wire::PortAddress& port) { return !port.known; });
  first_unknown_ = unknown == ports.end() ? wire::kMaxPorts : unknown - ports.begin();
}

bool Remote::learn(const std::vector<wire::PortAddress>& ports) {
  std::vector<wire::PortAddress> kept = this->ports();
  // A process's ports change their addresses, never their number.
  if (ports.size() != kept.size()) return false;
  bool news = false;
  for (std::size_t index = 0; index < kept.size(); ++index) {
    const bool newer = static_cast<std::int16_t>(ports[index].revision - kept[index].revision) > 0;
    if (!ports[index].known || (kept[index].known && !newer)) continue;
    kept[index] = ports[index];
    news = true;
  }
  if (!news) return false;
  store(host(), kept);
  ++revision_;
  return true;
}

std::vector<wire::PortAddress> Remote::ports() const {
  wire::Reader reader(bytes().subspan(host_size_));
  return wire::read_ports(reader);
}

std::string_view Remote::host() const {
  return {reinterpret_cast<const char*>(bytes_.get()), host_size_};
}

}  // namespace ibnem::connection
