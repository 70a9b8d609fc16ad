#include "connection/directory.h"

namespace ibnem::connection {
namespace {

using wire::Refusal;
using wire::StreamKind;
using wire::Type;

constexpr TimePoint kAtOnce{};

}  // namespace

DirectoryEntry& Directory::add(StreamName name, const wire::Identity& remote,
                               const ibnem_caller& caller, TimePoint now) {
  DirectoryEntry& entry =
      entries_.try_emplace(name, plane_, cm_, name, remote, caller, now).first->second;
  const std::uint32_t id = entry.data_path.stream().id;
  if (id >= by_id_.size()) by_id_.resize(id + 1);
  by_id_[id] = &entry;
  entry.peer.learn(names.ports_of(name.peer_cookie));
  return entry;
}

std::uint32_t Directory::last_incarnation(std::uint64_t peer_cookie) const {
  const auto found = ended_incarnations_.find(peer_cookie);
  return found == ended_incarnations_.end() ? 0 : found->second;
}

std::vector<DirectoryEntry*> Directory::streams_with(std::uint64_t peer_cookie) {
  std::vector<DirectoryEntry*> found;
  const auto end = entries_.upper_bound({peer_cookie, StreamKind::kPeer, UINT32_MAX});
  for (auto at = entries_.lower_bound({peer_cookie, StreamKind::kPeer, 0}); at != end; ++at) {
    found.push_back(&at->second);
  }
  return found;
}

std::uint32_t Directory::highest_incarnation(std::uint64_t peer_cookie) {
  const std::vector<DirectoryEntry*> live = streams_with(peer_cookie);
  return std::max(last_incarnation(peer_cookie),
                  live.empty() ? 0 : live.back()->peer.context().name.incarnation);
}

void Directory::renumber(DirectoryEntry& entry, std::uint32_t incarnation) {
  auto node = entries_.extract(entry.peer.context().name);
  node.key().incarnation = incarnation;
  entries_.insert(std::move(node));
  entry.peer.renumber(incarnation);
}

bool Directory::claim(DirectoryEntry& entry, void* context) {
  if (!entry.data_path.adopt(context)) return false;
  entry.claimed = true;
  return true;
}

stream::BoundStream& Directory::open(const wire::Identity& remote, int rank, void* context,
                                     TimePoint now) {
  // The peer may have opened it first.
  for (DirectoryEntry* entry : streams_with(remote.cookie)) {
    if (claim(*entry, context)) return entry->data_path.stream();
  }
  const StreamName name{remote.cookie, StreamKind::kPeer, highest_incarnation(remote.cookie) + 1};
  DirectoryEntry& entry = add(name, remote, {0, rank, 0, 0}, now);
  claim(entry, context);
  return entry.data_path.stream();
}

stream::BoundStream& Directory::connect(const wire::Identity& remote, int tag, void* context,
                                        TimePoint now) {
  const StreamName name{remote.cookie, StreamKind::kConnect, ++connects_};
  DirectoryEntry& entry = add(name, remote, {0, -1, 0, tag}, now);
  claim(entry, context);
  return entry.data_path.stream();
}

void Directory::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.target_cookie != cm_.identity().cookie) {
    ++cm_.counters.handshakes_refused;
    if (datagram.type == Type::kRequest) cm_.answer(datagram, Type::kRefuse, Refusal::kWrongCookie);
    return;
  }
  cm_.begin_turn(now);
  if (wire::is_about_names(datagram.type)) {
    if (const auto cookie = names.receive(datagram)) pass_on_news(*cookie);
    return;
  }
  // A stream that the application has just closed must not answer a request.
  if (datagram.type == Type::kRequest) run(now);
  const StreamName name{datagram.sender.cookie, mirrored(datagram.kind), datagram.incarnation};
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.peer.ended()) {
    receive_from_stranger(datagram, name, now);
    return;
  }
  DirectoryEntry& entry = found->second;
  if (datagram.refusal == Refusal::kGone && entry.peer.can_renumber() && entry.claimed) {
    renumber(entry, highest_incarnation(name.peer_cookie) + 1);
  } else {
    entry.peer.receive(datagram, now);
  }
  step(entry, now);
}

void Directory::pass_on_news(std::uint64_t peer_cookie) {
  for (DirectoryEntry* entry : streams_with(peer_cookie)) {
    entry->peer.learn(names.ports_of(peer_cookie));
    timers_.schedule(*entry, kAtOnce);
  }
}

void Directory::receive_from_stranger(const wire::Datagram& datagram, StreamName name,
                                      TimePoint now) {
  const bool gone =
      datagram.resumes || (name.kind == StreamKind::kPeer &&
                           (name.incarnation <= last_incarnation(name.peer_cookie) ||
                            name.incarnation < highest_incarnation(name.peer_cookie)));
  const auto refuse = [&](Refusal why) { cm_.answer(datagram, Type::kRefuse, why); };
  switch (datagram.type) {
    case Type::kBye:
      return cm_.answer(datagram, Type::kByeAck);
    case Type::kPing:
      return gone ? refuse(Refusal::kGone) : cm_.answer(datagram, Type::kPong);
    case Type::kReply:
      return refuse(Refusal::kGone);
    case Type::kRequest:
      break;
    default:
      return;
  }
  if (gone || datagram.lane != 0) return refuse(Refusal::kGone);
  if (finalizing_) return refuse(Refusal::kFinalizing);
  if (plane_.unbound() >= kBacklog || entries_.contains(name)) return refuse(Refusal::kBusy);
  DirectoryEntry* entry = nullptr;
  if (name.kind == StreamKind::kPeer) {
    for (DirectoryEntry* earlier : streams_with(name.peer_cookie)) {
      if (earlier->claimed && earlier->peer.can_renumber()) entry = earlier;
    }
  }
  if (entry != nullptr) {
    renumber(*entry, name.incarnation);
  } else {
    entry =
        &add(name, datagram.sender,
             {datagram.group, datagram.rank, name.kind == StreamKind::kAccept, datagram.tag}, now);
  }
  entry->peer.receive(datagram, now);
  step(*entry, now);
}

void Directory::wake(std::uint32_t id) {
  if (id < by_id_.size() && by_id_[id] != nullptr) timers_.schedule(*by_id_[id], kAtOnce);
}

void Directory::wake_all() {
  for (auto& [name, entry] : entries_) timers_.schedule(entry, kAtOnce);
}

// May destroy the entry.
void Directory::step(DirectoryEntry& entry, TimePoint now) {
  timers_.schedule(entry, std::max(entry.peer.step(now), now + 1ns));
  if (!entry.peer.ended()) return;
  timers_.schedule(entry, kNever);
  const StreamName name = entry.peer.context().name;
  if (name.kind == StreamKind::kPeer && entry.peer.context().was_up) {
    ended_incarnations_[name.peer_cookie] =
        std::max(name.incarnation, last_incarnation(name.peer_cookie));
  }
  const std::uint32_t id = entry.data_path.stream().id;
  if (!entry.data_path.end(entry.peer.cause().c_str())) return;
  by_id_[id] = nullptr;
  entries_.erase(name);
}

TimePoint Directory::run(TimePoint now) {
  cm_.begin_turn(now);
  for (const std::uint32_t id : plane_.take_notified()) wake(id);
  do {
    while (timers_.next() <= now) step(timers_.first(), now);
    for (const std::uint32_t id : cm_.gate.admit(now)) wake(id);
  } while (timers_.next() <= now);
  retire_orphans();
  for (unsigned adapter = 0; adapter < wire::kMaxAdapters; ++adapter) {
    if (cm_.short_of_qps[adapter]) recycle_qp(adapter, now);
  }
  cm_.short_of_qps.reset();
  const TimePoint due = std::min({timers_.next(), cm_.gate.next(), names.step(now)});
  cm_.expect_turn(due);
  return due;
}

void Directory::retire_orphans() {
  assert_control_lock();
  std::erase_if(cm_.orphans,
                [this](const ConnectionManager::Orphan& orphan) REQUIRES(control_lock) {
                  if (orphan.transition->done) plane_.qps.retire(*orphan.qp, false);
                  return orphan.transition->done;
                });
}

// The stream that has been idle longest gives up its QPs. Its next packet reconnects it.
void Directory::recycle_qp(unsigned adapter, TimePoint now) {
  std::vector<std::pair<TimePoint, DirectoryEntry*>> idle;
  for (auto& [name, entry] : entries_) {
    if (const auto since = entry.peer.last_heard_on(adapter)) idle.emplace_back(*since, &entry);
  }
  std::sort(idle.begin(), idle.end());
  for (const auto& [since, entry] : idle) {
    entry->peer.step(now);  // brings its news up to date
    timers_.schedule(*entry, kAtOnce);
    if (!entry->peer.idle(now)) continue;
    entry->peer.give_up_qps();
    return;
  }
}

}  // namespace ibnem::connection
