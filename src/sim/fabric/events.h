// Asynchronous and completion events, which any process can raise for any other.
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include "sim/fabric/arena.h"
#include "sim/fabric/sync.h"

namespace ibnem::sim {

struct Adapter;
struct Context;

struct Event {
  ibv_event_type type;
  // The address of the verbs object in its owner's memory, or a port number.
  std::uint64_t element;
};

// The events wait in the arena, where those of a destroyed object can be withdrawn. The pipe that
// the owner reads or polls holds one byte while any are waiting.
struct EventQueue {
  static constexpr std::uint32_t kCapacity = 1U << 18;

  Ref<Context> owner;
  Lock lock;
  Ref<Event> ring;
  std::uint32_t head;
  std::uint32_t tail;
  // A non-blocking descriptor of the owner's for both ends of the pipe.
  int doorbell;
  ino_t doorbell_inode;

  void raise(const Event& event);
  // For the owner, holding the lock.
  bool pop(Event& event);
  void withdraw(std::uint64_t element);
};

// Raises a port or device event in every context of the adapter.
void broadcast(Adapter& adapter, ibv_event_type type, int port_number);

}  // namespace ibnem::sim
