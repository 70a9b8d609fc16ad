#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string_view>

#include "wire/identity.h"

namespace ibnem::connection {

// What a stream keeps of its peer's identity. The key is part of the stream's name.
class Remote {
 public:
  // The identity must be valid.
  explicit Remote(const wire::Identity& identity)
      : ports_(std::make_unique<wire::PortAddress[]>(identity.ports.size())),
        revision_(identity.revision),
        port_count_(identity.ports.size()) {
    std::copy(identity.ports.begin(), identity.ports.end(), ports_.get());
    host_size_ = identity.host.copy(host_.data(), host_.size());
  }

  [[nodiscard]] std::span<const wire::PortAddress> ports() const {
    return {ports_.get(), port_count_};
  }
  [[nodiscard]] std::string_view host() const { return {host_.data(), host_size_}; }
  [[nodiscard]] std::uint32_t revision() const { return revision_; }

 private:
  std::unique_ptr<wire::PortAddress[]> ports_;
  std::array<char, wire::kMaxHostName> host_{};
  std::uint32_t revision_;
  std::uint8_t port_count_;
  std::uint8_t host_size_ = 0;
};

}  // namespace ibnem::connection
