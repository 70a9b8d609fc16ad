#pragma once

#include <map>
#include <unordered_map>

#include "connection/name_service.h"
#include "connection/peer.h"
#include "support/timer_heap.h"

namespace ibnem::connection {

struct DirectoryEntry {
  DirectoryEntry(const stream::DataPlane& plane, ConnectionManager& cm, StreamName name,
                 const wire::Identity& remote, const ibnem_caller& caller, TimePoint now)
      : data_path(plane, caller, name.kind == wire::StreamKind::kConnect),
        peer({cm, data_path, name, Remote(remote), caller.rank, caller.tag}, now) {}

  stream::DataPath data_path;
  Peer peer;
  [[no_unique_address]] Timer timer;
  bool claimed = false;  // opened here, and not just at the peer's request
};

// All streams by name: routes datagrams to them and runs their timers. Guarded by the control lock.
class Directory {
 public:
  // Streams that peers may open while the application is outside MPI.
  static constexpr std::size_t kBacklog = 4096;

  Directory(const stream::DataPlane& plane, ConnectionManager& cm)
      : names(cm), plane_(plane), cm_(cm) {}

  stream::BoundStream& open(const wire::Identity& remote, int rank, void* context, TimePoint now)
      REQUIRES(calling_thread);
  stream::BoundStream& connect(const wire::Identity& remote, int tag, void* context, TimePoint now)
      REQUIRES(calling_thread);
  void refuse_new_streams() { finalizing_ = true; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  void receive(const wire::Datagram& datagram, TimePoint now);
  // Has a stream, or every stream, run in the next run().
  void wake(std::uint32_t id);
  void wake_all();
  // Runs the streams that are due, and returns when the next one is.
  TimePoint run(TimePoint now);

  NameService names;

 private:
  DirectoryEntry& add(StreamName name, const wire::Identity& remote, const ibnem_caller& caller,
                      TimePoint now);
  void pass_on_news(std::uint64_t peer_cookie);
  void receive_from_stranger(const wire::Datagram& datagram, StreamName name, TimePoint now);
  [[nodiscard]] std::uint32_t last_incarnation(std::uint64_t peer_cookie) const;
  std::uint32_t highest_incarnation(std::uint64_t peer_cookie);
  // Of the ordinary kind, oldest first.
  std::vector<DirectoryEntry*> streams_with(std::uint64_t peer_cookie);
  bool claim(DirectoryEntry& entry, void* context) REQUIRES(calling_thread);
  void renumber(DirectoryEntry& entry, std::uint32_t incarnation);
  void step(DirectoryEntry& entry, TimePoint now);
  void retire_orphans();
  void recycle_qp(unsigned adapter, TimePoint now);

  const stream::DataPlane& plane_;
  ConnectionManager& cm_;
  std::map<StreamName, DirectoryEntry> entries_;
  std::vector<DirectoryEntry*> by_id_;  // by connection id; null where there is none
  TimerHeap<DirectoryEntry> timers_;
  // By peer cookie. A stream that has ended is refused ever after, since its buffers are reused.
  std::unordered_map<std::uint64_t, std::uint32_t> ended_incarnations_;
  std::uint32_t connects_ = 0;
  bool finalizing_ = false;
};

}  // namespace ibnem::connection
