#pragma once

#include <deque>

#include "connection/peer.h"
#include "support/timer_heap.h"

namespace ibnem::connection {

// The control side of one stream, while it is awake.
struct PeerEntry {
  PeerEntry(const stream::DataPlane& plane, ConnectionManager& cm, StreamName name,
            const wire::Identity& remote, const ibnem_caller& caller, TimePoint now)
      : data_path(plane, caller, name.kind == wire::StreamKind::kConnect),
        peer({cm, data_path, name, Remote(remote), caller.rank, caller.tag}, now) {}
  PeerEntry(const stream::DataPlane& plane, ConnectionManager& cm, std::uint32_t id,
            const wire::Identity& remote, const Peer::Resting& resting, TimePoint now)
      : data_path(plane, id),
        peer({cm,
              data_path,
              {remote.cookie, wire::StreamKind::kPeer, resting.incarnation},
              Remote(remote),
              resting.rank},
             resting, now) {}

  [[nodiscard]] std::uint32_t id() const { return data_path.stream().id; }

  stream::DataPath data_path;
  Peer peer;
  [[no_unique_address]] Timer timer;
  bool claimed = false;  // opened here, and not just at the peer's request
  bool drowsy = false;   // in the queue to be put to rest
};

// The entries of all streams, by connection id and by their peers' cookies. A stream that runs on
// segments and has nothing to settle needs no entry, so most of a dense job's rest as a few bytes,
// and are woken by whatever looks them up.
class PeerTable {
 public:
  // So many of those that could rest stay awake. They are told at once when a port changes.
  static constexpr std::size_t kDrowsy = 64;

  PeerTable(const stream::DataPlane& plane, ConnectionManager& cm) : plane_(plane), cm_(cm) {}

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t size() const { return size_; }
  PeerEntry& add(StreamName name, const wire::Identity& remote, const ibnem_caller& caller,
                 TimePoint now);
  void erase(std::uint32_t id);
  // Null if there is none.
  PeerEntry* find(std::uint32_t id, TimePoint now);
  std::vector<PeerEntry*> with_cookie(std::uint64_t cookie, TimePoint now);
  [[nodiscard]] std::vector<PeerEntry*> awake() const;

  // For an entry that has no timer.
  void let_rest(PeerEntry& entry);
  // Destroys entries, so no pointer to one may be in use.
  void rest_oldest();

 private:
  static constexpr std::uint32_t kEnd = UINT32_MAX;

  // The index is a hash table whose chains run through these, at a tenth of unordered_map's size.
  struct Slot {
    std::unique_ptr<PeerEntry> entry;
    std::unique_ptr<std::byte[]> record;  // in its place
    std::uint64_t cookie = 0;
    std::uint32_t next = kEnd;
    std::uint16_t record_size = 0;
  };

  std::uint32_t& bucket(std::uint64_t cookie) { return buckets_[cookie % buckets_.size()]; }
  void link(std::uint32_t id) { slots_[id].next = std::exchange(bucket(slots_[id].cookie), id); }
  void grow_index();
  static void rest(Slot& slot);

  const stream::DataPlane& plane_;
  ConnectionManager& cm_;
  std::deque<Slot> slots_;  // by connection id
  std::vector<std::uint32_t> buckets_ = std::vector(16, kEnd);
  std::deque<std::uint32_t> drowsy_;  // the oldest first
  std::size_t size_ = 0;
};

}  // namespace ibnem::connection
