#include "connection/peer_context.h"

#include <arpa/inet.h>

#include "support/text.h"

namespace ibnem::connection {

bool PeerContext::leader() const {
  return name.kind == wire::StreamKind::kPeer ? cm.identity().cookie > name.peer_cookie
                                              : name.kind == wire::StreamKind::kConnect;
}

wire::Datagram PeerContext::datagram(wire::Type type, wire::Path path) const {
  wire::Datagram datagram;
  datagram.type = type;
  datagram.path = path;
  datagram.kind = name.kind;
  datagram.incarnation = name.incarnation;
  datagram.tag = tag;
  datagram.resumes = was_up || name.kind == wire::StreamKind::kAccept;
  datagram.recovers = recovering;
  return datagram;
}

void PeerContext::count_fault(wire::Path path) const {
  ++cm.faults[concat(cm.ports()[path.local].name, "/", rank, "/", remote.host())];
}

std::string PeerContext::describe() const {
  return concat(rank < 0 ? "a process" : concat("rank ", rank), " on ", remote.host());
}

std::string PeerContext::describe(wire::Path path) const {
  const wire::PortAddress& port = remote.ports()[path.remote];
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, port.gid.data(), gid.data(), gid.size());
  return concat(
      cm.ports()[path.local].name, " to ",
      port.ethernet ? concat("GID ", gid.data()) : concat("LID ", port.lid + path.remote_bits));
}

}  // namespace ibnem::connection
