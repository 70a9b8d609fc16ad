// Where an adapter sits among the node's processors and memory, as hwloc sees it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

struct hwloc_bitmap_s;
struct ibv_device;

namespace ibnem::verbs {

// Placement is advice: where the system refuses it, things stay where they are.
class Locality {
 public:
  Locality() = default;
  explicit Locality(ibv_device* device);

  // The number of processors in the smallest part of the node that holds both the adapter and the
  // calling thread's binding. Less is nearer.
  [[nodiscard]] unsigned distance() const;
  // Keeps the calling thread on those of its processors that are near the adapter. If there are
  // none, moves it to the adapter's.
  void attract_this_thread() const;
  // Call before the pages are first touched or pinned.
  void attract_pages(void* start, std::size_t bytes) const;
  // The nearby processors, such as "0-15", or "all".
  [[nodiscard]] std::string describe() const;

 private:
  std::shared_ptr<hwloc_bitmap_s> processors_;  // null if all are equally near
};

// The processors that this job may use on this node, whatever the caller is bound to.
unsigned count_processors();

}  // namespace ibnem::verbs
