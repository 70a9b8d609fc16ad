#pragma once

#include <map>
#include <unordered_map>

#include "connection/peer.h"
#include "support/timer_heap.h"
#include "transport/engine.h"

namespace ibnem::transport {

struct DirectoryEntry {
  DirectoryEntry(Stream& data, connection::ConnectionManager& cm, connection::StreamName name,
                 const wire::Identity& remote, TimePoint now)
      : data_path(data),
        peer({cm, data_path, name, connection::Remote(remote), data.caller->rank, data.caller->tag},
             now) {}

  [[nodiscard]] Stream& stream() const { return data_path.stream(); }

  Engine::DataPath data_path;
  connection::Peer peer;
  [[no_unique_address]] Timer timer;
  bool claimed = false;  // opened here, and not just at the peer's request
};

// All streams by name: routes datagrams to them and runs their timers. Guarded by the control lock.
class Directory {
 public:
  // Streams that peers may open while the application is outside MPI.
  static constexpr std::size_t kBacklog = 4096;

  Directory(Engine& engine, connection::ConnectionManager& cm) : engine_(engine), cm_(cm) {}

  Stream& open(const wire::Identity& remote, int rank, void* context);
  Stream& connect(const wire::Identity& remote, int tag, void* context);
  void refuse_new_streams() { finalizing_ = true; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  void receive(const wire::Datagram& datagram, TimePoint now);
  // Has a stream, or every stream, run in the next run().
  void wake(std::uint32_t id);
  void wake_all();
  // Runs the streams that are due, and returns when the next one is.
  TimePoint run(TimePoint now);

 private:
  DirectoryEntry& add(connection::StreamName name, const wire::Identity& remote,
                      const ibnem_caller& caller);
  void receive_from_stranger(const wire::Datagram& datagram, connection::StreamName name,
                             TimePoint now);
  [[nodiscard]] std::uint32_t last_incarnation(std::uint64_t peer_cookie) const;
  std::uint32_t highest_incarnation(std::uint64_t peer_cookie);
  // Of the ordinary kind, oldest first.
  std::vector<DirectoryEntry*> streams_with(std::uint64_t peer_cookie);
  bool claim(DirectoryEntry& entry, void* context);
  void renumber(DirectoryEntry& entry, std::uint32_t incarnation);
  void step(DirectoryEntry& entry, TimePoint now);
  void recycle_qp(unsigned adapter, TimePoint now);

  Engine& engine_;
  connection::ConnectionManager& cm_;
  std::map<connection::StreamName, DirectoryEntry> entries_;
  TimerHeap<DirectoryEntry> timers_;
  // By peer key. A stream that has ended is refused ever after, since its buffers are reused.
  std::unordered_map<std::uint64_t, std::uint32_t> ended_incarnations_;
  std::uint32_t connects_ = 0;
  bool finalizing_ = false;
};

}  // namespace ibnem::transport
