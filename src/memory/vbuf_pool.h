#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "memory/registration.h"
#include "support/debug.h"

namespace ibnem::memory {

struct Slab;
class VbufPool;

// A pre-registered packet buffer. This descriptor lies outside the pinned pages.
struct Vbuf {
  Vbuf* next;
  std::byte* data;
  Slab* slab;
  std::uint32_t length;    // bytes in use
  std::uint32_t start;     // of a received packet's payload
  std::uint32_t sequence;  // of a packet that is sent
  bool control;            // that packet is a control packet
  bool posted;             // an SRQ has it
};

// The sizes of a pool that must stay within `budget` bytes.
struct PoolShape {
  static constexpr std::uint32_t kMostSlabs = 1 << 20;

  std::uint32_t vbuf_size;
  std::uint32_t per_slab;
  std::uint32_t max_slabs;

  static PoolShape fit(std::uint32_t vbuf_size, std::uint64_t budget);
  [[nodiscard]] std::uint32_t capacity() const { return per_slab * max_slabs; }
  [[nodiscard]] std::size_t stride() const { return (vbuf_size + 63) / 64 * 64; }
  [[nodiscard]] std::size_t slab_bytes() const;
};

// Pages that are registered as one, and the vbufs that they are cut into.
struct Slab {
  static Result<std::unique_ptr<Slab>> create(const PoolShape& shape,
                                              const verbs::Devices& devices);
  static std::unique_ptr<Slab> create_unpinned(const PoolShape& shape);
  // After a change of the registration.
  void copy_lkeys();

  std::unique_ptr<PinnedPages> pages;
  std::vector<std::byte> unpinned;  // in their place
  std::vector<Vbuf> vbufs;
  VbufPool* pool = nullptr;
  Vbuf* free = nullptr;
  std::uint32_t in_use = 0;
  std::uint32_t index = 0;
  bool touched = true;  // since the last sweep
  std::array<std::uint32_t, wire::kMaxAdapters> lkeys{};
};

// vbufs in slabs. It hands out the lowest slab's first, so that the highest fall idle and can
// be given back. Slabs are made and destroyed by the caller, outside its lock.
class VbufPool {
 public:
  explicit VbufPool(PoolShape shape) : shape_(shape) {}
  VbufPool(const VbufPool&) = delete;

  void add(std::unique_ptr<Slab> slab);
  // Removes the slabs that nothing has used since the previous call, keeping `keep` vbufs.
  std::vector<std::unique_ptr<Slab>> sweep(std::uint32_t keep);

  // Whether sweeps could remove one, if nothing used it meanwhile.
  [[nodiscard]] bool could_shrink(std::uint32_t keep) const;

  Vbuf* acquire() {
    IBNEM_ASSERT(available_ > 0);
    while (slabs_[lowest_]->free == nullptr) ++lowest_;
    Slab& slab = *slabs_[lowest_];
    Vbuf* vbuf = slab.free;
    slab.free = vbuf->next;
    slab.touched = true;
    ++slab.in_use;
    --available_;
    if constexpr (kPoison) unpoison(*vbuf);
    return vbuf;
  }

  // Acquires so many, and passes each to `use`, which must leave its `next` alone.
  void acquire_each(std::uint32_t count, auto use) {
    IBNEM_ASSERT(available_ >= count);
    available_ -= count;
    while (count != 0) {
      while (slabs_[lowest_]->free == nullptr) ++lowest_;
      Slab& slab = *slabs_[lowest_];
      const std::uint32_t taken = std::min(count, shape_.per_slab - slab.in_use);
      Vbuf* vbuf = slab.free;
      for (std::uint32_t left = taken; left != 0; --left, vbuf = vbuf->next) {
        if constexpr (kPoison) unpoison(*vbuf);
        use(*vbuf, slab);
      }
      slab.free = vbuf;
      slab.touched = true;
      slab.in_use += taken;
      count -= taken;
    }
  }

  void release(Vbuf* vbuf) {
    if constexpr (kPoison) poison(*vbuf);
    Slab& slab = *vbuf->slab;
    vbuf->next = slab.free;
    slab.free = vbuf;
    --slab.in_use;
    ++available_;
    if (slab.index < lowest_) lowest_ = slab.index;
  }

  [[nodiscard]] std::uint32_t available() const { return available_; }
  [[nodiscard]] std::uint32_t size() const { return slabs_.size() * shape_.per_slab; }
  [[nodiscard]] bool can_grow() const { return slabs_.size() < shape_.max_slabs; }
  [[nodiscard]] std::size_t pinned_bytes() const { return slabs_.size() * shape_.slab_bytes(); }
  [[nodiscard]] const PoolShape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Slab>>& slabs() const { return slabs_; }

  static constexpr bool kPoison = kDebug;
  static constexpr std::byte kPoisonByte{0xdb};

 private:
  void poison(const Vbuf& vbuf) const;
  void unpoison(const Vbuf& vbuf) const;

  PoolShape shape_;
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::uint32_t lowest_ = 0;  // no slab below this has a free vbuf
  std::uint32_t available_ = 0;
};

// Returns a vbuf to the pool that it came from.
inline void release(Vbuf& vbuf) {
  vbuf.slab->pool->release(&vbuf);
}

}  // namespace ibnem::memory
