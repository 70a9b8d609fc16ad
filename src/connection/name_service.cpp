#include "connection/name_service.h"

#include "connection/path_search.h"

namespace ibnem::connection {
namespace {

using wire::Type;

// Every rank of a job may be asking the same few servers.
constexpr Duration kBetweenSeeks = 20ms;
constexpr std::size_t kPathsAlwaysTried = 2;

}  // namespace

void NameService::add_server(const wire::Identity& server) {
  servers_.push_back({server.cookie, announce_until_ != TimePoint{}});
  learn(server);
  backoff_.reset();
}

void NameService::learn(const wire::Identity& process) {
  known_.try_emplace(process.cookie, process).first->second.learn(process.ports);
}

std::vector<wire::PortAddress> NameService::ports_of(std::uint64_t cookie) const {
  const auto found = known_.find(cookie);
  return found != known_.end() ? found->second.ports() : std::vector<wire::PortAddress>{};
}

std::optional<std::uint64_t> NameService::receive(const wire::Datagram& datagram) {
  const wire::Identity& sender = datagram.sender;
  switch (datagram.type) {
    case Type::kMoved: {
      learn(sender);
      wire::Datagram ack = ConnectionManager::reply_to(datagram, Type::kMovedAck);
      ack.serial = datagram.serial;
      cm_.send(ack, sender.cookie, sender.ports);
      return sender.cookie;
    }
    case Type::kMovedAck:
      for (Server& server : servers_) {
        if (server.cookie == sender.cookie && datagram.serial == revision_)
          server.lacks_news = false;
      }
      return {};
    case Type::kSeek: {
      wire::Datagram found = ConnectionManager::reply_to(datagram, Type::kFound);
      found.subject = datagram.subject;
      found.subject_ports = ports_of(datagram.subject);
      if (!found.subject_ports.empty()) cm_.send(found, sender.cookie, sender.ports);
      return {};
    }
    default:
      learn({datagram.subject, {}, datagram.subject_ports});
      return datagram.subject;
  }
}

void NameService::send(Server& server, wire::Datagram datagram) {
  const PathMap map{cm_.identity().ports, ports_of(server.cookie)};
  std::vector<wire::Path> paths = map.candidates();
  put_likeliest_first(map, cm_.history, paths);
  const std::size_t always = std::min(paths.size(), kPathsAlwaysTried);
  for (std::size_t i = 0; i < std::min(paths.size(), always + 1); ++i) {
    datagram.path = paths[i < always ? i : always + server.turn++ % (paths.size() - always)];
    cm_.send(datagram, server.cookie, map.remote, i == always);
  }
}

TimePoint NameService::announce(TimePoint now) {
  if (std::exchange(revision_, cm_.revision()) != revision_) {
    for (Server& server : servers_) server.lacks_news = true;
    backoff_.reset();
    announce_until_ = now + cm_.recovery_timeout();  // a server may have finalized
  }
  const auto lacks_news = [](const Server& server) { return server.lacks_news; };
  if (now > announce_until_ || std::none_of(servers_.begin(), servers_.end(), lacks_news)) {
    return kNever;
  }
  if (now < backoff_.due()) return backoff_.due();
  for (Server& server : servers_) {
    if (!server.lacks_news) continue;
    send(server, {.type = Type::kMoved, .serial = revision_});
    if (backoff_.attempts() > 3) cm_.sought.insert(server.cookie);
  }
  cm_.schedule(backoff_, now);
  return backoff_.due();
}

TimePoint NameService::seek(TimePoint now) {
  std::set<std::uint64_t>& sought = cm_.sought;
  if (servers_.empty()) sought.clear();
  if (!sought.empty() && now >= next_seek_) {
    const auto next = sought.upper_bound(last_sought_);
    last_sought_ = sought.extract(next != sought.end() ? next : sought.begin()).value();
    for (Server& server : servers_) {
      if (server.cookie != last_sought_)
        send(server, {.type = Type::kSeek, .subject = last_sought_});
    }
    next_seek_ = now + kBetweenSeeks;
  }
  return sought.empty() ? kNever : next_seek_;
}

TimePoint NameService::step(TimePoint now) {
  const TimePoint next = announce(now);
  return std::min(next, seek(now));
}

}  // namespace ibnem::connection
