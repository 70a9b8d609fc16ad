#include "memory/vbuf_pool.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "support/system.h"

namespace ibnem::memory {

PoolShape PoolShape::fit(std::uint32_t vbuf_size, std::uint64_t budget) {
  // Slabs of about 256 KiB, but at least four to a pool, so that a small one can shrink too.
  const std::uint64_t target = std::clamp<std::uint64_t>(budget / 4, page_size(), 260 * 1024);
  PoolShape shape{vbuf_size, 1, 0};
  shape.per_slab = std::max<std::uint64_t>(1, target / shape.stride());
  shape.per_slab = shape.slab_bytes() / shape.stride();
  shape.max_slabs = std::min<std::uint64_t>(budget / shape.slab_bytes(), 1 << 20);
  return shape;
}

std::size_t PoolShape::slab_bytes() const {
  return PinnedPages::round_up(stride() * per_slab);
}

Result<std::unique_ptr<Slab>> VbufPool::make_slab(const verbs::Devices& devices) const {
  auto pages = PinnedPages::create(shape_.slab_bytes(), devices);
  if (!pages) return pages.error();
  auto slab = std::make_unique<Slab>();
  slab->pages = std::move(*pages);
  slab->vbufs.resize(shape_.per_slab);
  for (std::size_t i = shape_.per_slab; i-- > 0;) {
    slab->vbufs[i] = {slab->free, slab->pages->data() + i * shape_.stride(), slab.get()};
    slab->free = &slab->vbufs[i];
    if constexpr (kPoison) poison(*slab->free);
  }
  return slab;
}

void VbufPool::add(std::unique_ptr<Slab> slab) {
  slab->index = slabs_.size();
  slabs_.push_back(std::move(slab));
  available_ += shape_.per_slab;
}

std::vector<std::unique_ptr<Slab>> VbufPool::sweep(std::uint32_t keep) {
  std::vector<std::unique_ptr<Slab>> idle;
  idle.reserve(slabs_.size());
  for (std::size_t i = slabs_.size(); i-- > 0;) {
    const bool touched = std::exchange(slabs_[i]->touched, false);
    if (touched || slabs_[i]->in_use != 0 || size() < keep + shape_.per_slab) continue;
    idle.push_back(std::move(slabs_[i]));
    slabs_.erase(slabs_.begin() + i);
    available_ -= shape_.per_slab;
  }
  for (std::size_t i = 0; i < slabs_.size(); ++i) slabs_[i]->index = i;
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
