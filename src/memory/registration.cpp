#include "memory/registration.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "support/system.h"
#include "support/text.h"

namespace ibnem::memory {

Result<Registration::Mr> Registration::make_mr(const std::shared_ptr<verbs::Device>& device) const {
  verbs::PinBudget::Charge charge;
  if (device->tuning.budget && !(charge = device->tuning.budget->charge(bytes_))) {
    return Error{"that would leave the adapter's queues no room", ENOMEM};
  }
  // We learn of data only from completions, which stay ordered. A driver that lacks it ignores it.
  // A program may poll its window's memory, though, and must see flushed writes in their order.
  const bool may_relax =
      device->tuning.relaxed_ordering && (access_ & IBV_ACCESS_REMOTE_WRITE) == 0;
  const int relaxed = may_relax ? IBV_ACCESS_RELAXED_ORDERING : 0;
  verbs::MemoryRegion region(ibv_reg_mr(device->domain(), start_, bytes_, access_ | relaxed));
  if (!region) return verbs::last_error("ibv_reg_mr");
  return Mr{device, std::move(charge), std::move(region)};
}

Status Registration::add(const verbs::Devices& devices, unsigned adapters) {
  for (unsigned adapter = 0; adapter < devices.size(); ++adapter) {
    if ((adapters >> adapter & 1) == 0 || !devices[adapter] ||
        valid_on(adapter, devices[adapter].get()))
      continue;
    auto mr = make_mr(devices[adapter]);
    if (!mr) return mr.error();
    replace(adapter, std::move(*mr));
  }
  return {};
}

std::size_t PinnedPages::round_up(std::size_t bytes) {
  const std::size_t page = page_size();
  return (bytes + page - 1) & -page;
}

void PinnedPages::Unmapper::operator()(std::byte* pages) const {
  munmap(pages, bytes);
}

Result<std::unique_ptr<PinnedPages>> PinnedPages::create(std::size_t bytes,
                                                         const verbs::Devices& devices) {
  bytes = round_up(bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return Error{concat("cannot allocate ", format_bytes(bytes), ": ", describe_errno(errno))};
  }
  verbs::attract_pages(devices, start, bytes);
  std::unique_ptr<PinnedPages> pages(new PinnedPages(static_cast<std::byte*>(start), bytes));
  if (const auto status = pages->registration_.add(devices); !status) {
    if (status.error().code != ENOMEM && status.error().code != EPERM) return status.error();
    rlimit limit{};
    const bool limited = getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    return Error{concat("cannot pin another ", format_bytes(bytes), ": ", status.error().message,
                        ". The locked-memory limit is ",
                        limited ? format_bytes(limit.rlim_cur) : "unlimited",
                        "; it should be raised with \"ulimit -l unlimited\" on compute nodes.")};
  }
  return pages;
}

}  // namespace ibnem::memory
