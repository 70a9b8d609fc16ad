#include "memory/vbuf_pool.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "support/system.h"

namespace ibnem::memory {

PoolShape PoolShape::fit(std::uint32_t vbuf_size, std::uint64_t budget) {
  // Regions of about 256 KiB, but at least four to a pool, so that a small one can shrink too.
  const std::uint64_t target = std::clamp<std::uint64_t>(budget / 4, page_size(), 260 * 1024);
  PoolShape shape{vbuf_size, 1, 0};
  shape.per_region = std::max<std::uint64_t>(1, target / shape.stride());
  shape.per_region = shape.region_bytes() / shape.stride();
  shape.max_regions = std::min<std::uint64_t>(budget / shape.region_bytes(), 1 << 20);
  return shape;
}

std::size_t PoolShape::region_bytes() const {
  return PinnedPages::round_up(stride() * per_region);
}

Result<std::unique_ptr<Region>> VbufPool::make_region(const verbs::Devices& devices) const {
  auto pages = PinnedPages::create(shape_.region_bytes(), devices);
  if (!pages) return pages.error();
  auto region = std::make_unique<Region>();
  region->pages = std::move(*pages);
  region->vbufs.resize(shape_.per_region);
  for (std::size_t i = shape_.per_region; i-- > 0;) {
    region->vbufs[i] = {region->free, region->pages->data() + i * shape_.stride(), region.get()};
    region->free = &region->vbufs[i];
    if constexpr (kPoison) poison(*region->free);
  }
  return region;
}

void VbufPool::add(std::unique_ptr<Region> region) {
  region->index = regions_.size();
  regions_.push_back(std::move(region));
  available_ += shape_.per_region;
}

std::vector<std::unique_ptr<Region>> VbufPool::sweep(std::uint32_t keep) {
  std::vector<std::unique_ptr<Region>> idle;
  idle.reserve(regions_.size());
  for (std::size_t i = regions_.size(); i-- > 0;) {
    const bool touched = std::exchange(regions_[i]->touched, false);
    if (touched || regions_[i]->in_use != 0 || size() < keep + shape_.per_region) continue;
    idle.push_back(std::move(regions_[i]));
    regions_.erase(regions_.begin() + i);
    available_ -= shape_.per_region;
  }
  for (std::size_t i = 0; i < regions_.size(); ++i) regions_[i]->index = i;
  lowest_ = 0;
  return idle;
}

void VbufPool::poison(const Vbuf& vbuf) const {
  std::memset(vbuf.data, static_cast<int>(kPoisonByte), shape_.vbuf_size);
}

void VbufPool::unpoison([[maybe_unused]] const Vbuf& vbuf) const {
  assert(vbuf.data[0] == kPoisonByte &&
         std::memcmp(vbuf.data, vbuf.data + 1, shape_.vbuf_size - 1) == 0 &&
         "a free vbuf was written to");
}

}  // namespace ibnem::memory
