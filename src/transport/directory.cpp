#include "transport/directory.h"

namespace ibnem::transport {
namespace {

using connection::StreamName;
using wire::Refusal;
using wire::StreamKind;
using wire::Type;

constexpr TimePoint kAtOnce{};

}  // namespace

DirectoryEntry& Directory::add(StreamName name, const wire::Identity& remote,
                               const ibnem_caller& caller) {
  Stream& stream = engine_.add_stream(caller, name.kind == StreamKind::kDialed);
  stream.entry =
      &entries_.try_emplace(name, stream, site_, name, remote, Clock::now()).first->second;
  return *stream.entry;
}

std::uint32_t Directory::last_incarnation(std::uint64_t peer_key) const {
  const auto found = ended_incarnations_.find(peer_key);
  return found == ended_incarnations_.end() ? 0 : found->second;
}

std::vector<DirectoryEntry*> Directory::streams_with(std::uint64_t peer_key) {
  std::vector<DirectoryEntry*> found;
  const auto end = entries_.upper_bound({peer_key, StreamKind::kPeer, UINT32_MAX});
  for (auto at = entries_.lower_bound({peer_key, StreamKind::kPeer, 0}); at != end; ++at) {
    found.push_back(&at->second);
  }
  return found;
}

std::uint32_t Directory::highest_incarnation(std::uint64_t peer_key) {
  const std::vector<DirectoryEntry*> live = streams_with(peer_key);
  return std::max(last_incarnation(peer_key),
                  live.empty() ? 0 : live.back()->peer.party().name.incarnation);
}

void Directory::renumber(DirectoryEntry& entry, std::uint32_t incarnation) {
  auto node = entries_.extract(entry.peer.party().name);
  node.key().incarnation = incarnation;
  entries_.insert(std::move(node));
  entry.peer.renumber(incarnation);
}

bool Directory::claim(DirectoryEntry& entry, void* context) {
  if (!engine_.adopt(entry.stream(), context)) return false;
  entry.claimed = true;
  return true;
}

Stream& Directory::open(const wire::Identity& remote, int rank, void* context) {
  // The peer may have opened it first.
  for (DirectoryEntry* entry : streams_with(remote.key)) {
    if (claim(*entry, context)) return entry->stream();
  }
  const StreamName name{remote.key, StreamKind::kPeer, highest_incarnation(remote.key) + 1};
  DirectoryEntry& entry = add(name, remote, {0, rank, 0, 0});
  claim(entry, context);
  return entry.stream();
}

Stream& Directory::dial(const wire::Identity& remote, int tag, void* context) {
  const StreamName name{remote.key, StreamKind::kDialed, ++dials_};
  DirectoryEntry& entry = add(name, remote, {0, -1, 0, tag});
  claim(entry, context);
  return entry.stream();
}

void Directory::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.target_key != site_.identity().key) {
    ++site_.counters.handshakes_refused;
    if (datagram.type == Type::kRequest) site_.answer(datagram, Type::kRefuse, Refusal::kWrongKey);
    return;
  }
  // A stream that the application has just closed must not answer a request.
  if (datagram.type == Type::kRequest) run(now);
  const StreamName name{datagram.sender.key, connection::mirrored(datagram.kind),
                        datagram.incarnation};
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.peer.ended()) {
    receive_from_stranger(datagram, name, now);
    return;
  }
  DirectoryEntry& entry = found->second;
  if (datagram.refusal == Refusal::kGone && entry.peer.can_renumber() && entry.claimed) {
    renumber(entry, highest_incarnation(name.peer_key) + 1);
  } else {
    entry.peer.receive(datagram, now);
  }
  step(entry, now);
}

void Directory::receive_from_stranger(const wire::Datagram& datagram, StreamName name,
                                      TimePoint now) {
  const bool gone = datagram.resumes || (name.kind == StreamKind::kPeer &&
                                         (name.incarnation <= last_incarnation(name.peer_key) ||
                                          name.incarnation < highest_incarnation(name.peer_key)));
  const auto refuse = [&](Refusal why) { site_.answer(datagram, Type::kRefuse, why); };
  switch (datagram.type) {
    case Type::kBye:
      return site_.answer(datagram, Type::kByeAck);
    case Type::kPing:
      return gone ? refuse(Refusal::kGone) : site_.answer(datagram, Type::kPong);
    case Type::kReply:
      return refuse(Refusal::kGone);
    case Type::kRequest:
      break;
    default:
      return;
  }
  if (gone || datagram.lane != 0) return refuse(Refusal::kGone);
  if (finalizing_) return refuse(Refusal::kFinalizing);
  if (engine_.backlog() >= kBacklog || entries_.contains(name)) return refuse(Refusal::kBusy);
  DirectoryEntry* entry = nullptr;
  if (name.kind == StreamKind::kPeer) {
    for (DirectoryEntry* earlier : streams_with(name.peer_key)) {
      if (earlier->claimed && earlier->peer.can_renumber()) entry = earlier;
    }
  }
  if (entry != nullptr) {
    renumber(*entry, name.incarnation);
  } else {
    entry = &add(name, datagram.sender,
                 {datagram.group, datagram.rank, name.kind == StreamKind::kAnswered, datagram.tag});
  }
  entry->peer.receive(datagram, now);
  step(*entry, now);
}

void Directory::wake(std::uint32_t slot) {
  if (Stream* stream = engine_.find_stream(slot)) timers_.schedule(*stream->entry, kAtOnce);
}

void Directory::wake_all() {
  for (auto& [name, entry] : entries_) timers_.schedule(entry, kAtOnce);
}

// May destroy the entry.
void Directory::step(DirectoryEntry& entry, TimePoint now) {
  timers_.schedule(entry, std::max(entry.peer.step(now), now + 1ns));
  if (!entry.peer.ended()) return;
  timers_.schedule(entry, kNever);
  const StreamName name = entry.peer.party().name;
  if (name.kind == StreamKind::kPeer && entry.peer.party().was_up) {
    ended_incarnations_[name.peer_key] =
        std::max(name.incarnation, last_incarnation(name.peer_key));
  }
  engine_.end(entry.stream(), entry.peer.cause().c_str());
  if (engine_.remove_if_done(entry.stream())) entries_.erase(name);
}

TimePoint Directory::run(TimePoint now) {
  for (Stream* stream : engine_.take_alerts()) timers_.schedule(*stream->entry, kAtOnce);
  while (timers_.next() <= now) step(timers_.first(), now);
  for (unsigned adapter = 0; adapter < verbs::kMaxAdapters; ++adapter) {
    if (site_.short_of_pairs[adapter]) recycle_pair(adapter, now);
  }
  site_.short_of_pairs.reset();
  return timers_.next();
}

// The stream that has been idle longest gives up its pairs. Its next packet reconnects it.
void Directory::recycle_pair(unsigned adapter, TimePoint now) {
  std::vector<std::pair<TimePoint, DirectoryEntry*>> idle;
  for (auto& [name, entry] : entries_) {
    if (const auto since = entry.peer.last_heard_on(adapter)) idle.emplace_back(*since, &entry);
  }
  std::sort(idle.begin(), idle.end());
  for (const auto& [since, entry] : idle) {
    entry->peer.step(now);  // brings its news up to date
    timers_.schedule(*entry, kAtOnce);
    if (!entry->peer.idle(now)) continue;
    entry->peer.give_up_pairs();
    return;
  }
}

}  // namespace ibnem::transport
