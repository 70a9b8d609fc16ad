// The memory that all processes of a fabric share, and how its parts refer to one another.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ibnem::sim {

inline constexpr std::size_t kCacheLine = 64;
// Address space only: a page costs memory once it is touched.
inline constexpr std::size_t kArenaBytes = std::size_t{16} << 30;

struct Fabric;
// This process's mapping of the arena, which starts with the Fabric.
inline Fabric* fabric = nullptr;

// A pointer into the arena that is valid in every process, wherever each has mapped it.
template <typename T>
class Ref {
 public:
  Ref() = default;
  Ref(T* target) : offset_(target ? reinterpret_cast<char*>(target) - base() : 0) {}

  [[nodiscard]] T* get() const { return reinterpret_cast<T*>(base() + offset_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return offset_ != 0; }
  bool operator==(const Ref&) const = default;

 private:
  static char* base() { return reinterpret_cast<char*>(fabric); }

  std::ptrdiff_t offset_ = 0;
};

// Slots that only ever hold a T, so that following a stale reference finds a T that can say it has
// changed hands. A slot is free while its `owner` is null. Guarded by Fabric::control.
template <typename T, std::uint32_t kCapacity>
class Table {
 public:
  T* take() {
    if (free_count_ > 0) return &slots_[free_[--free_count_]];
    return used_ + 1 < kCapacity ? &slots_[++used_] : nullptr;
  }
  void give_back(T& slot) {
    slot.owner = {};
    free_[free_count_] = index_of(slot);
    ++free_count_;
  }

  // Index 0 is never handed out.
  T& operator[](std::uint32_t index) { return slots_[index]; }
  [[nodiscard]] std::uint32_t index_of(const T& slot) const { return &slot - slots_.data(); }
  // Every slot that has been in use, free ones included.
  std::span<T> touched() { return {slots_.data() + 1, used_}; }

 private:
  std::uint32_t used_;
  std::uint32_t free_count_;
  std::array<std::uint32_t, kCapacity> free_;
  std::array<T, kCapacity> slots_;
};

// Zeroed blocks for rings, in sizes that are powers of two. Guarded by Fabric::control.
class Heap {
 public:
  // Null when the arena is full.
  template <typename T>
  T* allocate(std::size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }
  template <typename T>
  void release(Ref<T> block, std::size_t count) {
    if (block) release_bytes(block.get(), count * sizeof(T));
  }

 private:
  struct FreeBlock {
    Ref<FreeBlock> next;
  };

  void* allocate_bytes(std::size_t bytes);
  void release_bytes(void* block, std::size_t bytes);

  std::size_t end_;
  std::array<Ref<FreeBlock>, 64> free_;
};

// Tells a process where its fabric is: "PID:FD:INODE" of the launcher's descriptor.
inline constexpr const char* kFabricVariable = "IBNEM_SIM_FABRIC";
// Carries --ranks-per-host, which a rank needs before it has mapped the fabric.
inline constexpr const char* kHostPrefixVariable = "IBNEM_SIM_HOST_PREFIX";
inline constexpr const char* kRanksPerHostVariable = "IBNEM_SIM_RANKS_PER_HOST";

// Maps the arena in `fd` and sets `fabric`.
bool map_arena(int fd);

// Writes "ibnem-sim: ..." as one line to standard error.
[[gnu::format(printf, 1, 2), gnu::cold]] void warn(const char* format, ...);

}  // namespace ibnem::sim
