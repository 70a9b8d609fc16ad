// Owning handles over libibverbs, and its three error conventions turned into one.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <string_view>

#include "support/result.h"

namespace ibnem::verbs {

// For calls that return 0, or else an errno value, or else -1 with errno set.
Status check(int code, std::string_view call);
// For calls that have just returned null.
Error last_error(std::string_view call);

// Destruction fails only on an adapter that has gone, whose objects the kernel has freed.
template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const { Destroy(object); }
};

using DeviceList = std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>>;
using Context = std::unique_ptr<ibv_context, Destroyer<ibv_close_device>>;
using ProtectionDomain = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using MemoryRegion = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using Channel = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using CqHandle = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using SrqHandle = std::unique_ptr<ibv_srq, Destroyer<ibv_destroy_srq>>;
using QpHandle = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;
using AddressHandle = std::unique_ptr<ibv_ah, Destroyer<ibv_destroy_ah>>;

}  // namespace ibnem::verbs
