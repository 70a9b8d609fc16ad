#include "memory/vbuf_pool.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "support/system.h"

namespace ibnem::memory {
namespace {

void cut_into_vbufs(Slab& slab, std::byte* memory, const PoolShape& shape) {
  slab.vbufs.resize(shape.per_slab);
  for (std::size_t i = shape.per_slab; i-- > 0;) {
    slab.vbufs[i] = {slab.free, memory + i * shape.stride(), &slab};
    slab.free = &slab.vbufs[i];
  }
}

}  // namespace

PoolShape PoolShape::fit(std::uint32_t vbuf_size, std::uint64_t budget) {
  // Slabs of about 256 KiB, but at least four to a pool, so that a small one can shrink too.
  const std::uint64_t target = std::clamp<std::uint64_t>(budget / 4, page_size(), 260 * 1024);
  PoolShape shape{vbuf_size, 1, 0};
  shape.per_slab = std::max<std::uint64_t>(1, target / shape.stride());
  shape.per_slab = shape.slab_bytes() / shape.stride();
  shape.max_slabs = std::min<std::uint64_t>(budget / shape.slab_bytes(), kMostSlabs);
  return shape;
}

std::size_t PoolShape::slab_bytes() const {
  return PinnedPages::round_up(stride() * per_slab);
}

Result<std::unique_ptr<Slab>> Slab::create(const PoolShape& shape, const verbs::Devices& devices) {
  auto pages = PinnedPages::create(shape.slab_bytes(), devices);
  if (!pages) return pages.error();
  auto slab = std::make_unique<Slab>();
  slab->pages = std::move(*pages);
  slab->copy_lkeys();
  cut_into_vbufs(*slab, slab->pages->data(), shape);
  return slab;
}

std::unique_ptr<Slab> Slab::create_unpinned(const PoolShape& shape) {
  auto slab = std::make_unique<Slab>();
  slab->unpinned.resize(shape.stride() * shape.per_slab);
  cut_into_vbufs(*slab, slab->unpinned.data(), shape);
  return slab;
}

void Slab::copy_lkeys() {
  for (unsigned adapter = 0; adapter < lkeys.size(); ++adapter) {
    const ibv_mr* mr = pages->registration().mr(adapter);
    lkeys[adapter] = mr != nullptr ? mr->lkey : 0;
  }
}

void VbufPool::add(std::unique_ptr<Slab> slab) {
  if constexpr (kPoison) {
    for (const Vbuf& vbuf : slab->vbufs) poison(vbuf);
  }
  slab->pool = this;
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

bool VbufPool::could_shrink(std::uint32_t keep) const {
  return size() >= keep + shape_.per_slab &&
         std::any_of(slabs_.begin(), slabs_.end(),
                     [](const auto& slab) { return slab->in_use == 0; });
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
