#pragma once

#include <ibnem/ibnem.h>

#include "memory/vbuf_pool.h"
#include "support/locks.h"

#define IBNEM_UPCALL REQUIRES(calling_thread) EXCLUDES(data_lock, control_lock)

namespace ibnem::stream {

// The only way into the caller's code. An upcall may call libibnem again, or take as long as it
// likes, so none is made under a lock.
class Upcalls {
 public:
  Upcalls(const ibnem_upcalls& table, void* user) : table_(table), user_(user) {}

  ibnem_binding bind(ibnem_stream* stream, const ibnem_caller& caller,
                     void*& context) const IBNEM_UPCALL {
    return table().bind(user_, stream, &caller, &context);
  }
  void deliver(void* context, const memory::Vbuf& vbuf) const IBNEM_UPCALL {
    table().deliver(context, reinterpret_cast<char*>(vbuf.data) + vbuf.start,
                    vbuf.length - vbuf.start);
  }
  void complete(ibnem_op& op) const IBNEM_UPCALL { table().complete(&op, op.status); }
  std::size_t pack(ibnem_op& op, std::size_t offset, void* to,
                   std::size_t most) const IBNEM_UPCALL {
    return table().pack(&op, offset, to, most);
  }
  void read_done(void* context, std::uint32_t token) const IBNEM_UPCALL {
    table().read_done(context, token);
  }
  void ended(void* context, const char* cause) const IBNEM_UPCALL { table().ended(context, cause); }

  // The progress thread's. It is the calling thread from a successful enter() until leave().
  [[nodiscard]] bool enter() const EXCLUDES(data_lock, control_lock) {
    return table().enter() != 0;
  }
  [[nodiscard]] bool advance() const IBNEM_UPCALL { return table().advance() != 0; }
  void leave() const IBNEM_UPCALL { table().leave(); }

 private:
  [[nodiscard]] const ibnem_upcalls& table() const {
    IBNEM_ASSERT(!held_locks.data && !held_locks.control);
    return table_;
  }

  const ibnem_upcalls table_;
  void* const user_;
};

}  // namespace ibnem::stream
