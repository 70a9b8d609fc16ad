// Protection domains and memory regions.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sim/adapter/objects.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace ibnem::sim {
namespace {

constexpr unsigned int kNeedsLocalWrite = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned int kSupportedAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                          kNeedsLocalWrite | IBV_ACCESS_MW_BIND |
                                          IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB;
// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older C libraries do not name.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

struct Pages {
  Pages(std::uint64_t address, std::uint64_t length) {
    const std::uint64_t mask = getpagesize() - 1;
    start = address & ~mask;
    bytes = ((address + length + mask) & ~mask) - start;
  }

  std::uint64_t start;
  std::uint64_t bytes;
};

// Faults the pages in, as pinning does, and so finds those that are unmapped or read-only.
bool can_pin(const Pages& pages, bool writable) {
  const int advice = writable ? kPopulateWrite : kPopulateRead;
  if (syscall(SYS_madvise, pages.start, pages.bytes, advice) == 0) return true;
  const bool before_linux_5_14 = syscall(SYS_madvise, pages.start, 0, advice) != 0;
  return before_linux_5_14 && syscall(SYS_msync, pages.start, pages.bytes, MS_ASYNC) == 0;
}

int check_request(const Adapter& adapter, std::uint64_t address, std::uint64_t length,
                  std::uint64_t iova, unsigned int access) {
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) return EOPNOTSUPP;
  if ((access & ~kSupportedAccess) != 0) return EINVAL;
  if ((access & kNeedsLocalWrite) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) return EINVAL;
  if (length == 0 || length > adapter.attr.max_mr_size || address + length < address) return EINVAL;
  return (address ^ iova) % getpagesize() == 0 ? 0 : EINVAL;
}

// Any transfer holds a lock of one of the context's queue pairs. After this, none that had already
// checked a key is under way, and no message is still to be copied into place.
void finish_transfers(OpenDevice& device) {
  const Guard lists(device.lists);
  for (Qp* qp = device.qps.first(); qp != nullptr; qp = qp->next_sibling) {
    const Guard as_requester(qp->send_lock);
    const Guard as_responder(qp->shared->lock);
  }
  for (Cq* cq = device.cqs.first(); cq != nullptr; cq = cq->next_sibling) {
    settle_payloads(*cq->shared);
  }
}

}  // namespace

IBNEM_SIM_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  Charge charge(context, kPds);
  Owned<Pd> pd = charge ? make<Pd>() : nullptr;
  if (pd == nullptr) return nullptr;
  charge.keep();
  const Guard guard(fabric->control);
  pd->context = context;
  pd->handle = ++fabric->last_pd;
  return pd.release();
}

IBNEM_SIM_EXPORT int ibv_dealloc_pd(ibv_pd* verbs_pd) {
  if (cannot_destroy(verbs_pd->context)) return errno;
  if (static_cast<Pd*>(verbs_pd)->users != 0) return fail_with(EBUSY);
  const Owned<Pd> pd(static_cast<Pd*>(verbs_pd));
  const Guard guard(fabric->control);
  refund(*device_of(pd->context).shared, kPds);
  return 0;
}

IBNEM_SIM_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length,
                                          std::uint64_t iova, unsigned int access) {
  OpenDevice& device = device_of(pd->context);
  const bool relaxed = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  access &= ~IBV_ACCESS_OPTIONAL_RANGE;
  if (const int error = check_request(*device.adapter, handle_of(address), length, iova, access)) {
    return fail_null(error);
  }
  if (consult_faults(*device.shared, nullptr).has(FaultKind::kRegFail)) return fail_null(ENOMEM);
  Charge charge(pd->context, kMrs);
  Owned<Mr> mr = charge ? make<Mr>() : nullptr;
  if (mr == nullptr) return nullptr;
  const Pages pages(handle_of(address), length);
  if (pages.bytes > pin_limit(device)) return fail_null(ENOMEM);
  if (!can_pin(pages, (access & IBV_ACCESS_LOCAL_WRITE) != 0)) return fail_null(EFAULT);

  const Guard guard(fabric->control);
  if (!pin(device, pages.bytes)) return fail_null(ENOMEM);
  Region* region = fabric->regions.take();
  if (region == nullptr) {
    unpin(device, pages.bytes);
    return fail_null(ENOMEM);
  }
  const std::uint32_t index = fabric->regions.index_of(*region);
  const std::uint32_t key = index << Region::kIndexShift | ++region->tenancy % Region::kRemoteBit;
  region->owner = device.shared;
  region->pd = pd->handle;
  region->access = access;
  region->iova = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova;
  region->address = handle_of(address);
  region->length = length;
  region->lkey = key;
  *mr = {{pd->context, pd, address, length, index, key, key | Region::kRemoteBit}, region};
  ++static_cast<Pd*>(pd)->users;
  fabric->count(kRegistrations);
  ++device.adapter->usage.regions;
  if (relaxed) ++device.adapter->usage.relaxed_regions;
  charge.keep();
  return mr.release();
}

IBNEM_SIM_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, std::size_t length,
                                         std::uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

IBNEM_SIM_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, handle_of(address), access);
}

IBNEM_SIM_EXPORT int ibv_dereg_mr(ibv_mr* verbs_mr) {
  if (cannot_destroy(verbs_mr->context)) return errno;
  const Owned<Mr> mr(static_cast<Mr*>(verbs_mr));
  OpenDevice& device = device_of(mr->context);
  Region& region = *mr->shared;
  region.lkey = 0;
  finish_transfers(device);
  --static_cast<Pd*>(mr->pd)->users;
  const Guard guard(fabric->control);
  unpin(device, Pages(region.address, region.length).bytes);
  release(region);
  refund(*device.shared, kMrs);
  return 0;
}

// Nothing is pinned, so a fork needs no preparation.
IBNEM_SIM_EXPORT int ibv_fork_init() {
  return 0;
}

IBNEM_SIM_EXPORT ibv_fork_status ibv_is_fork_initialized() {
  return IBV_FORK_UNNEEDED;
}

}  // namespace ibnem::sim
