#include "connection/peer_context.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

std::string abridged(std::vector<std::string> items) {
  constexpr std::size_t kMost = 12;
  const std::size_t more = items.size() - std::min(items.size(), kMost);
  items.resize(items.size() - more);
  return concat(join(items, ", "), more == 0 ? "" : concat(" and ", more, " more"));
}

}  // namespace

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
  datagram.first_unknown = remote.first_unknown();
  return datagram;
}

void PeerContext::count_fault(wire::Path path) const {
  ++cm.troubles[path.local].faults;
  ++cm.faults[concat(cm.ports()[path.local].name, "/", rank, "/", remote.host())];
}

void PeerContext::log(wire::Path path, std::string_view what, TimePoint now) const {
  cm.log.say_limited(what, now, cm.ports()[path.local].guid);
}

std::string PeerContext::describe() const {
  return concat(rank < 0 ? "a process" : concat("rank ", rank), " on ", remote.host());
}

std::string PeerContext::describe(wire::Path path) const {
  const wire::PortAddress port = remote.ports()[path.remote];
  const std::string gid =
      path.remote_bits < port.gids.size() ? port.gids[path.remote_bits].text() : "?";
  return concat(cm.ports()[path.local].name, " to ",
                port.ethernet ? concat("GID ", gid) : concat("LID ", port.lid + path.remote_bits));
}

std::string PeerContext::describe_paths() const {
  const PathMap map = paths();
  std::vector<std::string> texts;
  for (std::size_t from = 0; from < map.local.size(); ++from) {
    std::optional<wire::Path> best;
    for (std::size_t to = 0; to < map.remote.size(); ++to) {
      const wire::PortAddress& port = map.remote[to];
      if (!port.known || port.ethernet != map.local[from].ethernet) continue;
      if (!best || port.label == map.local[from].label) {
        best = wire::Path{static_cast<std::uint8_t>(from), static_cast<std::uint8_t>(to)};
      }
    }
    if (best) texts.push_back(describe(*best));
  }
  return abridged(texts);
}

std::string PeerContext::describe_ports() const {
  std::vector<std::string> ours;
  for (const verbs::Port& port : cm.ports()) {
    ours.push_back(concat(port.name, " ", wire::describe(port.address)));
  }
  std::vector<std::string> theirs;
  for (const wire::PortAddress& port : remote.ports()) {
    if (port.known) theirs.push_back(wire::describe(port));
  }
  return concat("The ports here: ", abridged(ours), ". The ports there: ", abridged(theirs));
}

}  // namespace ibnem::connection
