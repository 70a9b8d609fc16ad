#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "connection/cm_channel.h"
#include "hca/ud_qp.h"

namespace ibnem::connection {

// The connection manager's UD queue pairs, one for each port.
class UdChannel final : public CmChannel {
 public:
  explicit UdChannel(std::size_t ports) : qps_(ports) {}

  Status open(unsigned port, const std::shared_ptr<verbs::Device>& device,
              const verbs::Port& state);
  void close(unsigned port) { qps_[port].reset(); }
  // Null while it is closed.
  [[nodiscard]] hca::UdQp* qp(unsigned port) const { return qps_[port].get(); }

  void send(const wire::Datagram& datagram, const verbs::Port& from,
            const wire::PortAddress& to) override;
  // What has arrived. A datagram that is malformed, or meant for another port, is an empty entry.
  std::vector<std::optional<wire::Datagram>> receive(unsigned port);

 private:
  std::vector<std::unique_ptr<hca::UdQp>> qps_;
};

}  // namespace ibnem::connection
