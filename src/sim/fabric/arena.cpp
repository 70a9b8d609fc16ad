#include "sim/fabric/arena.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

constexpr std::size_t kSmallestBlock = 256;
// A whole number of pages on every architecture.
constexpr std::size_t kLargeBlock = std::size_t{64} << 10;

std::size_t block_size(std::size_t bytes) {
  return std::bit_ceil(std::max(bytes, kSmallestBlock));
}

}  // namespace

void* Heap::allocate_bytes(std::size_t bytes) {
  const std::size_t size = block_size(bytes);
  Ref<FreeBlock>& list = free_[std::countr_zero(size)];
  if (list) {
    FreeBlock* block = list.get();
    list = block->next;
    block->next = {};
    return block;
  }
  const std::size_t alignment = std::min(size, kLargeBlock);
  const std::size_t start = (std::max(end_, sizeof(Fabric)) + alignment - 1) & ~(alignment - 1);
  if (start + size > kArenaBytes) return nullptr;
  end_ = start + size;
  return reinterpret_cast<char*>(fabric) + start;
}

void Heap::release_bytes(void* block, std::size_t bytes) {
  const std::size_t size = block_size(bytes);
  // A raw call, since MPI libraries hook madvise and may be inside their own locks.
  if (size < kLargeBlock || syscall(SYS_madvise, block, size, MADV_REMOVE) != 0) {
    std::memset(block, 0, size);
  }
  Ref<FreeBlock>& list = free_[std::countr_zero(size)];
  static_cast<FreeBlock*>(block)->next = list;
  list = static_cast<FreeBlock*>(block);
}

bool map_arena(int fd) {
  // Linux lets a process read what it may write. valgrind searches only mappings that say so for
  // leaks, and here would take memory for every page. But it fails a futex call on any other, so
  // the part that most jobs stay within does say so.
  constexpr std::size_t kReadable = sizeof(Fabric) + (std::size_t{64} << 20);
  void* base = mmap(nullptr, kArenaBytes, PROT_WRITE, MAP_SHARED, fd, 0);
  if (base == MAP_FAILED) return false;
  mprotect(base, kReadable, PROT_READ | PROT_WRITE);
  madvise(base, kArenaBytes, MADV_DONTDUMP);
  fabric = static_cast<Fabric*>(base);
  return true;
}

void warn(const char* format, ...) {
  std::array<char, 512> line{"ibnem-sim: "};
  std::size_t length = std::strlen(line.data());
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data() + length, line.size() - length, format, arguments);
  va_end(arguments);
  length = std::strlen(line.data());
  line[length] = '\n';
  // Not write(), which could cancel the thread while it holds a lock.
  syscall(SYS_write, STDERR_FILENO, line.data(), length + 1);
}

}  // namespace ibnem::sim
