#include "connection/party.h"

#include <arpa/inet.h>

#include "support/text.h"

namespace ibnem::connection {

bool Party::leader() const {
  return name.kind == wire::StreamKind::kPeer ? site.identity().key > name.peer_key
                                              : name.kind == wire::StreamKind::kDialed;
}

wire::Datagram Party::datagram(wire::Type type, wire::Path path) const {
  wire::Datagram datagram;
  datagram.type = type;
  datagram.path = path;
  datagram.kind = name.kind;
  datagram.incarnation = name.incarnation;
  datagram.tag = tag;
  datagram.resumes = was_up || name.kind == wire::StreamKind::kAnswered;
  datagram.recovers = recovering;
  return datagram;
}

void Party::count_fault(wire::Path path) const {
  ++site.faults[concat(site.ports()[path.local].name, "/", rank, "/", remote.host())];
}

std::string Party::describe() const {
  return concat(rank < 0 ? "a process" : concat("rank ", rank), " on ", remote.host());
}

std::string Party::describe(wire::Path path) const {
  const verbs::PortAddress& port = remote.ports()[path.remote];
  std::array<char, INET6_ADDRSTRLEN> gid{};
  inet_ntop(AF_INET6, port.gid.data(), gid.data(), gid.size());
  return concat(
      site.ports()[path.local].name, " to ",
      port.ethernet ? concat("GID ", gid.data()) : concat("LID ", port.lid + path.remote_bits));
}

}  // namespace ibnem::connection
