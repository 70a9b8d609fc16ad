#include "connection/directory.h"

namespace ibnem::connection {
namespace {

using wire::Refusal;
using wire::StreamKind;
using wire::Type;

constexpr TimePoint kAtOnce{};

}  // namespace

PeerEntry& Directory::add(StreamName name, const wire::Identity& remote, const ibnem_caller& caller,
                          TimePoint now) {
  PeerEntry& entry = entries_.add(name, remote, caller, now);
  entry.peer.learn(names.ports_of(name.peer_cookie));
  return entry;
}

std::uint32_t Directory::last_incarnation(std::uint64_t peer_cookie) const {
  const auto found = ended_incarnations_.find(peer_cookie);
  return found == ended_incarnations_.end() ? 0 : found->second;
}

std::vector<PeerEntry*> Directory::streams_with(std::uint64_t peer_cookie, TimePoint now) {
  std::vector<PeerEntry*> found = entries_.with_cookie(peer_cookie, now);
  const auto name_of = [](const PeerEntry* entry) { return entry->peer.context().name; };
  std::erase_if(found, [&](PeerEntry* entry) { return name_of(entry).kind != StreamKind::kPeer; });
  std::sort(found.begin(), found.end(), [&](const PeerEntry* a, const PeerEntry* b) {
    return name_of(a).incarnation < name_of(b).incarnation;
  });
  return found;
}

PeerEntry* Directory::find(StreamName name, TimePoint now) {
  for (PeerEntry* entry : entries_.with_cookie(name.peer_cookie, now)) {
    if (entry->peer.context().name == name) return entry;
  }
  return nullptr;
}

std::uint32_t Directory::highest_incarnation(std::uint64_t peer_cookie, TimePoint now) {
  const std::vector<PeerEntry*> live = streams_with(peer_cookie, now);
  return std::max(last_incarnation(peer_cookie),
                  live.empty() ? 0 : live.back()->peer.context().name.incarnation);
}

bool Directory::claim(PeerEntry& entry, void* context) {
  if (!entry.data_path.adopt(context)) return false;
  entry.claimed = true;
  return true;
}

stream::BoundStream& Directory::open(const wire::Identity& remote, int rank, void* context,
                                     TimePoint now) {
  // The peer may have opened it first.
  for (PeerEntry* entry : streams_with(remote.cookie, now)) {
    if (claim(*entry, context)) return entry->data_path.stream();
  }
  const StreamName name{remote.cookie, StreamKind::kPeer,
                        highest_incarnation(remote.cookie, now) + 1};
  PeerEntry& entry = add(name, remote, {0, rank, 0, 0}, now);
  claim(entry, context);
  return entry.data_path.stream();
}

stream::BoundStream& Directory::connect(const wire::Identity& remote, int tag, void* context,
                                        TimePoint now) {
  const StreamName name{remote.cookie, StreamKind::kConnect, ++connects_};
  PeerEntry& entry = add(name, remote, {0, -1, 0, tag}, now);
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
    if (const auto cookie = names.receive(datagram)) pass_on_news(*cookie, now);
    return;
  }
  if (datagram.segments && !cm_.address_for(datagram)) return;
  // A stream that the application has just closed must not answer a request.
  if (datagram.type == Type::kRequest) run(now);
  const StreamName name{datagram.sender.cookie, mirrored(datagram.kind), datagram.incarnation};
  PeerEntry* entry = find(name, now);
  if (entry == nullptr || entry->peer.ended()) {
    receive_from_stranger(datagram, name, now);
  } else if (datagram.refusal == Refusal::kGone && entry->peer.can_renumber() && entry->claimed) {
    entry->peer.renumber(highest_incarnation(name.peer_cookie, now) + 1);
    step(*entry, now);
  } else {
    hand_over(*entry, datagram, now);
  }
}

void Directory::hand_over(PeerEntry& entry, const wire::Datagram& datagram, TimePoint now) {
  if (datagram.type == Type::kRequest && !datagram.segments) find_place(entry, now);
  entry.peer.receive(datagram, now);
  step(entry, now);
}

void Directory::pass_on_news(std::uint64_t peer_cookie, TimePoint now) {
  for (PeerEntry* entry : streams_with(peer_cookie, now)) {
    entry->peer.learn(names.ports_of(peer_cookie));
    timers_.schedule(*entry, kAtOnce);
  }
}

void Directory::receive_from_stranger(const wire::Datagram& datagram, StreamName name,
                                      TimePoint now) {
  const bool gone =
      datagram.resumes || (name.kind == StreamKind::kPeer &&
                           (name.incarnation <= last_incarnation(name.peer_cookie) ||
                            name.incarnation < highest_incarnation(name.peer_cookie, now)));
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
  if (plane_.unbound() >= kBacklog || find(name, now) != nullptr) return refuse(Refusal::kBusy);
  PeerEntry* entry = nullptr;
  if (name.kind == StreamKind::kPeer) {
    for (PeerEntry* earlier : streams_with(name.peer_cookie, now)) {
      if (earlier->claimed && earlier->peer.can_renumber()) entry = earlier;
    }
  }
  if (entry != nullptr) {
    entry->peer.renumber(name.incarnation);
  } else {
    entry =
        &add(name, datagram.sender,
             {datagram.group, datagram.rank, name.kind == StreamKind::kAccept, datagram.tag}, now);
  }
  hand_over(*entry, datagram, now);
}

void Directory::schedule_woken(TimePoint now) {
  for (const std::uint32_t id : std::exchange(woken_, {})) {
    if (PeerEntry* entry = entries_.find(id, now)) timers_.schedule(*entry, kAtOnce);
  }
}

void Directory::wake_all() {
  for (PeerEntry* entry : entries_.awake()) timers_.schedule(*entry, kAtOnce);
}

// May destroy the entry.
void Directory::step(PeerEntry& entry, TimePoint now) {
  TimePoint next = entry.peer.step(now);
  if (entry.peer.bids() && !entry.peer.ended()) {
    if (!find_place(entry, now)) entry.peer.deny_place();
    next = entry.peer.step(now);
  }
  timers_.schedule(entry, std::max(next, now + 1ns));
  if (next == kNever) entries_.let_rest(entry);
  if (!entry.peer.ended()) return;
  if (cm_.write_requests != nullptr && cm_.write_requests->awaited(now)) {
    timers_.schedule(entry, now + 2ms);
    return;
  }
  timers_.schedule(entry, kNever);
  const StreamName name = entry.peer.context().name;
  if (name.kind == StreamKind::kPeer && entry.peer.context().was_up) {
    ended_incarnations_[name.peer_cookie] =
        std::max(name.incarnation, last_incarnation(name.peer_cookie));
  }
  const std::uint32_t id = entry.id();
  if (entry.data_path.end(entry.peer.cause().c_str())) entries_.erase(id);
}

TimePoint Directory::run(TimePoint now) {
  cm_.begin_turn(now);
  for (const std::uint32_t id : plane_.take_notified()) wake(id);
  do {
    schedule_woken(now);
    while (timers_.next() <= now) step(timers_.first(), now);
    woken_ = cm_.gate.admit(now);
  } while (!woken_.empty());
  retire_orphans();
  for (unsigned adapter = 0; cm_.short_of_qps.any() && adapter < wire::kMaxAdapters; ++adapter) {
    if (cm_.short_of_qps[adapter]) recycle_qp(adapter, now);
  }
  cm_.short_of_qps.reset();
  entries_.rest_oldest();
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

// A free one, or else that of a stream with far less traffic.
bool Directory::find_place(PeerEntry& bidder, TimePoint now) {
  if (bidder.peer.take_place(now)) return true;
  const std::uint32_t heat = bidder.peer.heat(now);
  if (!cm_.places.may_evict(now)) return false;
  PeerEntry* coldest = nullptr;
  std::uint32_t least = UINT32_MAX;
  for (const std::uint32_t id : cm_.places.candidates()) {
    PeerEntry* holder = entries_.find(id, now);
    const std::uint32_t own = holder->peer.heat(now);
    if (!holder->peer.up() || own >= least) continue;
    coldest = holder;
    least = own;
  }
  if (coldest == nullptr || !flow::PairPlaces::outranks(heat, least)) return false;
  coldest->peer.yield_place(now);
  timers_.schedule(*coldest, kAtOnce);
  cm_.places.on_eviction(now);
  return bidder.peer.take_place(now);
}

// For an adapter that has no QP left even for segments. Of a few streams, the one that has been
// idle longest gives up its own. Its next packet reconnects it.
void Directory::recycle_qp(unsigned adapter, TimePoint now) {
  std::vector<std::pair<TimePoint, PeerEntry*>> idle;
  for (const std::uint32_t id : cm_.places.candidates()) {
    PeerEntry* entry = entries_.find(id, now);
    if (const auto since = entry->peer.last_heard_on(adapter)) idle.emplace_back(*since, entry);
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
