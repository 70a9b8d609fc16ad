#pragma once

#include <memory>
#include <span>

#include "wire/identity.h"

namespace ibnem::connection {

// What a stream keeps of its peer's identity: the host and the ports, in their wire format, which
// takes a fraction of the room. The cookie is part of the stream's name.
class Remote {
 public:
  explicit Remote(const wire::Identity& identity) { store(identity.host, identity.ports); }

  // Takes up the ports that are new or newer in `ports`. Returns whether there were any.
  bool learn(const std::vector<wire::PortAddress>& ports);

  [[nodiscard]] std::vector<wire::PortAddress> ports() const;
  [[nodiscard]] std::string_view host() const;
  // The host's letters, and then the ports.
  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.get(), size_}; }
  // Changes whenever learn() returns true.
  [[nodiscard]] std::uint16_t revision() const { return revision_; }
  // kMaxPorts if all are known.
  [[nodiscard]] std::uint8_t first_unknown() const { return first_unknown_; }

 private:
  void store(std::string_view host, const std::vector<wire::PortAddress>& ports);

  std::unique_ptr<std::byte[]> bytes_;
  std::uint16_t size_ = 0;
  std::uint16_t revision_ = 0;
  std::uint8_t host_size_ = 0;
  std::uint8_t first_unknown_ = 0;
};

}  // namespace ibnem::connection
