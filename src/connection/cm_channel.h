#pragma once

#include <memory>

#include "support/clock.h"
#include "verbs/queue_pair.h"
#include "wire/datagram.h"

namespace ibnem::connection {

// An RC queue pair's way from RESET to RTS. Until it is done, the QP must not be touched.
struct Transition {
  bool done = false;
  Status status;
};

// Whatever the connection manager does that needs an address resolved: by UD queue pairs and helper
// threads, or in a unit test by a fake. No call waits for a resolution.
class CmChannel {
 public:
  virtual ~CmChannel() = default;

  // Sends from the local port of the datagram's path. A datagram may be lost anywhere, so callers
  // resend on a timer, and this reports nothing.
  virtual void send(const wire::Datagram& datagram, const verbs::Port& from,
                    const wire::PortAddress& to) = 0;
  // The same, for one of many pings that may well lead nowhere. It may have to wait its turn.
  virtual void explore(const wire::Datagram& datagram, const verbs::Port& from,
                       const wire::PortAddress& to) {
    send(datagram, from, to);
  }
  // If the transition is not done on return, the QP's owner is woken when it is.
  virtual std::shared_ptr<const Transition> connect(verbs::QueuePair& qp, const verbs::Port& port,
                                                    const verbs::RcParameters& parameters) {
    return std::make_shared<Transition>(Transition{true, qp.connect(port, parameters)});
  }
  // The handle of the way back from `port`, at which a datagram has arrived. If it has yet to be
  // resolved, this returns null, and the datagram is received again when it is.
  virtual std::shared_ptr<ibv_ah> address_for(const wire::Datagram& datagram,
                                              const verbs::Port& port) = 0;
  // Times the verbs that go to the firmware. A fake's stands still.
  [[nodiscard]] virtual TimePoint stopwatch() { return {}; }
};

}  // namespace ibnem::connection
