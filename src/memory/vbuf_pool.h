#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "memory/registration.h"

namespace ibnem::memory {

struct Region;

// A pre-registered packet buffer. This descriptor lies outside the pinned pages.
struct Vbuf {
  Vbuf* next;
  std::byte* data;
  Region* region;
  std::uint32_t length;  // bytes in use
  std::uint32_t serial;  // its holder's to use
  std::uint32_t start;   // of a received packet's payload
};

struct Region {
  std::unique_ptr<PinnedPages> pages;
  std::vector<Vbuf> vbufs;
  Vbuf* free = nullptr;
  std::uint32_t in_use = 0;
  std::uint32_t index = 0;
  bool touched = true;  // since the last sweep
};

inline std::uint32_t local_key(const Vbuf& vbuf, unsigned adapter) {
  return vbuf.region->pages->registration().region(adapter)->lkey;
}

// The sizes of a pool that must stay within `budget` bytes.
struct PoolShape {
  std::uint32_t vbuf_size;
  std::uint32_t per_region;
  std::uint32_t max_regions;

  static PoolShape fit(std::uint32_t vbuf_size, std::uint64_t budget);
  [[nodiscard]] std::uint32_t capacity() const { return per_region * max_regions; }
  [[nodiscard]] std::size_t stride() const { return (vbuf_size + 63) / 64 * 64; }
  [[nodiscard]] std::size_t region_bytes() const;
};

// vbufs in regions. It hands out the lowest region's first, so that the highest fall idle and can
// be given back. Regions are made and destroyed by the caller, outside its lock.
class VbufPool {
 public:
  explicit VbufPool(PoolShape shape) : shape_(shape) {}

  [[nodiscard]] Result<std::unique_ptr<Region>> make_region(const verbs::Devices& devices) const;
  void add(std::unique_ptr<Region> region);
  // Removes the regions that nothing has used since the previous call, keeping `keep` vbufs.
  std::vector<std::unique_ptr<Region>> sweep(std::uint32_t keep);

  // The pool must not be empty.
  Vbuf* acquire() {
    while (regions_[lowest_]->free == nullptr) ++lowest_;
    Region& region = *regions_[lowest_];
    Vbuf* vbuf = region.free;
    region.free = vbuf->next;
    region.touched = true;
    ++region.in_use;
    --available_;
    if constexpr (kPoison) unpoison(*vbuf);
    return vbuf;
  }

  void release(Vbuf* vbuf) {
    if constexpr (kPoison) poison(*vbuf);
    Region& region = *vbuf->region;
    vbuf->next = region.free;
    region.free = vbuf;
    --region.in_use;
    ++available_;
    if (region.index < lowest_) lowest_ = region.index;
  }

  [[nodiscard]] std::uint32_t available() const { return available_; }
  [[nodiscard]] std::uint32_t size() const { return regions_.size() * shape_.per_region; }
  [[nodiscard]] bool can_grow() const { return regions_.size() < shape_.max_regions; }
  [[nodiscard]] std::size_t pinned_bytes() const { return regions_.size() * shape_.region_bytes(); }
  [[nodiscard]] const PoolShape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Region>>& regions() const { return regions_; }

#ifdef IBNEM_DEBUG
  static constexpr bool kPoison = true;
#else
  static constexpr bool kPoison = false;
#endif
  static constexpr std::byte kPoisonByte{0xdb};

 private:
  void poison(const Vbuf& vbuf) const;
  void unpoison(const Vbuf& vbuf) const;

  PoolShape shape_;
  std::vector<std::unique_ptr<Region>> regions_;
  std::uint32_t lowest_ = 0;  // no region below this has a free vbuf
  std::uint32_t available_ = 0;
};

}  // namespace ibnem::memory
