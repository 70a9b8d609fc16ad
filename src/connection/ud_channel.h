#pragma once

#include <optional>

#include "connection/address_cache.h"
#include "connection/cm_channel.h"
#include "hca/ud_qp.h"

namespace ibnem::connection {

// The connection manager's UD queue pairs, one for each port, and its address resolution.
class UdChannel final : public CmChannel {
 public:
  // The thread that `wakeup` wakes must call collect().
  UdChannel(std::size_t ports, const EventFd& wakeup) : calls_(wakeup), ports_(ports) {}

  Status open(unsigned port, const std::shared_ptr<verbs::Device>& device,
              const verbs::Port& state);
  void close(unsigned port);
  void forget_addresses(unsigned port) { addresses_.forget(port); }
  // Null while it is closed.
  [[nodiscard]] hca::UdQp* qp(unsigned port) const { return ports_[port].qp.get(); }

  void send(const wire::Datagram& datagram, const verbs::Port& from,
            const wire::PortAddress& to) override {
    post(datagram, from, to, false);
  }
  void explore(const wire::Datagram& datagram, const verbs::Port& from,
               const wire::PortAddress& to) override {
    post(datagram, from, to, true);
  }
  std::shared_ptr<const Transition> connect(verbs::QueuePair& qp, const verbs::Port& port,
                                            const verbs::RcParameters& parameters) override;
  std::shared_ptr<ibv_ah> address_for(const wire::Datagram& datagram,
                                      const verbs::Port& port) override;
  [[nodiscard]] TimePoint stopwatch() override { return Clock::now(); }

  // What has arrived. A datagram that is malformed, or meant for another port, is an empty entry.
  std::vector<std::optional<wire::Datagram>> receive(unsigned port);
  // Sends what waited for an address. Returns the owners of the QPs whose transitions are done.
  std::vector<std::uint32_t> collect();
  // After collect(): those that address_for() had no handle for, and now has.
  std::vector<wire::Datagram> take_resolved() { return std::exchange(resolved_, {}); }
  // For an adapter whose QPs must all be destroyed now. collect() must follow.
  void await_transitions(unsigned adapter) { calls_.await(adapter); }

 private:
  struct Port {
    std::shared_ptr<verbs::Device> device;
    std::unique_ptr<hca::UdQp> qp;
  };

  void post(const wire::Datagram& datagram, const verbs::Port& from, const wire::PortAddress& to,
            bool speculative);

  BackgroundCalls calls_;
  AddressCache addresses_{calls_};
  std::vector<Port> ports_;
  std::vector<std::uint32_t> connected_;
  std::vector<wire::Datagram> resolved_;
};

}  // namespace ibnem::connection
