#include "verbs/locality.h"

#include <hwloc.h>
#include <hwloc/openfabrics-verbs.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <thread>

#include "verbs/handles.h"

namespace ibnem::verbs {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, Destroyer<hwloc_bitmap_free>>;

hwloc_topology_t load_topology() {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) return nullptr;
  std::unique_ptr<hwloc_topology, Destroyer<hwloc_topology_destroy>> topology(raw);
  hwloc_topology_set_cache_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE);
  // A scan of the buses is slow, and sysfs has the answer. A saved topology is the only source.
  if (std::getenv("HWLOC_XMLFILE") != nullptr) {
    hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  }
  return hwloc_topology_load(raw) == 0 ? topology.release() : nullptr;
}

// Null if it cannot be loaded. Never freed, since service threads may outlive main.
hwloc_topology_t node() {
  static hwloc_topology* const topology = load_topology();
  return topology;
}

Bitmap binding() {
  Bitmap set(hwloc_bitmap_alloc());
  if (set && hwloc_get_cpubind(node(), set.get(), HWLOC_CPUBIND_THREAD) != 0) set.reset();
  return set;
}

}  // namespace

Locality::Locality(ibv_device* device) {
  Bitmap near(hwloc_bitmap_alloc());
  if (node() == nullptr || !near) return;
  if (hwloc_obj_t saved = hwloc_ibv_get_device_osdev(node(), device)) {
    hwloc_bitmap_copy(near.get(), hwloc_get_non_io_ancestor_obj(node(), saved)->complete_cpuset);
  } else if (hwloc_ibv_get_device_cpuset(node(), device, near.get()) != 0) {
    return;
  }
  if (hwloc_bitmap_isincluded(hwloc_topology_get_topology_cpuset(node()), near.get()) == 0) {
    processors_ = std::move(near);
  }
}

unsigned Locality::distance() const {
  if (node() == nullptr) return UINT_MAX;
  hwloc_const_cpuset_t usable = hwloc_topology_get_topology_cpuset(node());
  const Bitmap both = processors_ ? binding() : nullptr;
  if (!both) return hwloc_bitmap_weight(usable);
  // It hangs off a part of the node that the job may not use.
  if (hwloc_bitmap_intersects(processors_.get(), usable) == 0) return UINT_MAX;
  hwloc_bitmap_or(both.get(), both.get(), processors_.get());
  hwloc_bitmap_and(both.get(), both.get(), usable);
  hwloc_obj_t part = hwloc_get_obj_covering_cpuset(node(), both.get());
  return hwloc_bitmap_weight(part != nullptr ? part->cpuset : usable);
}

void Locality::attract_this_thread() const {
  const Bitmap set = processors_ ? binding() : nullptr;
  if (!set) return;
  const bool overlap = hwloc_bitmap_intersects(set.get(), processors_.get()) != 0;
  hwloc_const_cpuset_t within = overlap ? set.get() : hwloc_topology_get_allowed_cpuset(node());
  if (hwloc_bitmap_and(set.get(), within, processors_.get()) == 0) {
    hwloc_set_cpubind(node(), set.get(), HWLOC_CPUBIND_THREAD);
  }
}

void Locality::attract_pages(void* start, std::size_t bytes) const {
  // Without HWLOC_MEMBIND_STRICT this is a preference, which a full memory node does not break.
  if (processors_) {
    hwloc_set_area_membind(node(), start, bytes, processors_.get(), HWLOC_MEMBIND_BIND, 0);
  }
}

std::string Locality::describe() const {
  if (!processors_) return "all";
  std::array<char, 256> list{};
  hwloc_bitmap_list_snprintf(list.data(), list.size(), processors_.get());
  return list.data();
}

unsigned count_processors() {
  return node() != nullptr ? hwloc_get_nbobjs_by_type(node(), HWLOC_OBJ_PU)
                           : std::thread::hardware_concurrency();
}

}  // namespace ibnem::verbs
