#pragma once

#include <unordered_map>

#include "connection/name_service.h"
#include "connection/peer_table.h"

namespace ibnem::connection {

// All streams by name: routes datagrams to them, runs their timers, and decides which have RC queue
// pairs. Guarded by the control lock.
class Directory {
 public:
  // Streams that peers may open while the application is outside MPI.
  static constexpr std::size_t kBacklog = 4096;

  Directory(const stream::DataPlane& plane, ConnectionManager& cm)
      : names(cm), plane_(plane), cm_(cm), entries_(plane, cm) {}

  stream::BoundStream& open(const wire::Identity& remote, int rank, void* context, TimePoint now)
      REQUIRES(calling_thread);
  stream::BoundStream& connect(const wire::Identity& remote, int tag, void* context, TimePoint now)
      REQUIRES(calling_thread);
  void refuse_new_streams() { finalizing_ = true; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const PeerTable& entries() const { return entries_; }

  void receive(const wire::Datagram& datagram, TimePoint now);
  // Has a stream run in the next run(); or all but those at rest, which learn of a port's change
  // when they next send.
  void wake(std::uint32_t id) { woken_.push_back(id); }
  void wake_all();
  // Runs the streams that are due, and returns when the next one is.
  TimePoint run(TimePoint now);

  NameService names;

 private:
  PeerEntry& add(StreamName name, const wire::Identity& remote, const ibnem_caller& caller,
                 TimePoint now);
  void pass_on_news(std::uint64_t peer_cookie, TimePoint now);
  void receive_from_stranger(const wire::Datagram& datagram, StreamName name, TimePoint now);
  void hand_over(PeerEntry& entry, const wire::Datagram& datagram, TimePoint now);
  [[nodiscard]] std::uint32_t last_incarnation(std::uint64_t peer_cookie) const;
  std::uint32_t highest_incarnation(std::uint64_t peer_cookie, TimePoint now);
  // Of the ordinary kind, oldest first.
  std::vector<PeerEntry*> streams_with(std::uint64_t peer_cookie, TimePoint now);
  PeerEntry* find(StreamName name, TimePoint now);
  bool claim(PeerEntry& entry, void* context) REQUIRES(calling_thread);
  void step(PeerEntry& entry, TimePoint now);
  void schedule_woken(TimePoint now);
  void retire_orphans();
  bool find_place(PeerEntry& bidder, TimePoint now);
  void recycle_qp(unsigned adapter, TimePoint now);

  const stream::DataPlane& plane_;
  ConnectionManager& cm_;
  PeerTable entries_;
  TimerHeap<PeerEntry> timers_;
  std::vector<std::uint32_t> woken_;
  // By peer cookie. A stream that has ended is refused ever after, since its buffers are reused.
  std::unordered_map<std::uint64_t, std::uint32_t> ended_incarnations_;
  std::uint32_t connects_ = 0;
  bool finalizing_ = false;
};

}  // namespace ibnem::connection
