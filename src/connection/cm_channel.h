#pragma once

#include "verbs/port.h"
#include "wire/datagram.h"

namespace ibnem::connection {

// How the connection manager's datagrams leave: by UD queue pairs, or in a unit test by a fake.
class CmChannel {
 public:
  virtual ~CmChannel() = default;

  // Sends from the local port of the datagram's path. A datagram may be lost anywhere, so callers
  // resend on a timer, and this reports nothing.
  virtual void send(const wire::Datagram& datagram, const verbs::Port& from,
                    const wire::PortAddress& to) = 0;
};

}  // namespace ibnem::connection
