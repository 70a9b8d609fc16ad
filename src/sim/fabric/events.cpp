#include "sim/fabric/events.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "sim/fabric/fabric.h"

// The system calls here are raw: libc's are cancellation points, and these run under locks.
namespace ibnem::sim {
namespace {

void write_byte(int fd) {
  const char byte = 0;
  syscall(SYS_write, fd, &byte, 1);
}

// Opens the pipe afresh each time, so that no process gathers descriptors for its peers.
void ring_doorbell(const EventQueue& queue) {
  const Process& owner = *queue.owner->owner;
  if (owner.token == own_token) return write_byte(queue.doorbell);
  if (!owner.alive()) return;
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/proc/%d/fd/%d", owner.pid, queue.doorbell);
  const int fd = syscall(SYS_openat, AT_FDCWD, path.data(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) {
    if (errno == EMFILE || errno == ENFILE) {
      warn("cannot signal an event to process %d: %s. Raise \"ulimit -n\".", owner.pid,
           std::strerror(errno));
    }
    return;
  }
  struct stat file {};
  if (fstat(fd, &file) == 0 && S_ISFIFO(file.st_mode) && file.st_ino == queue.doorbell_inode) {
    write_byte(fd);
  }
  syscall(SYS_close, fd);
}

void reset_doorbell(EventQueue& queue) {
  std::array<char, 16> bytes{};
  syscall(SYS_read, queue.doorbell, bytes.data(), bytes.size());
  if (queue.head != queue.tail) return write_byte(queue.doorbell);
  // Starting over keeps the ring's later pages untouched.
  queue.head = queue.tail = 0;
}

}  // namespace

void EventQueue::raise(const Event& event) {
  const Guard guard(lock);
  if (head - tail == kCapacity) {
    return warn("an event was lost because %u are unread. Read events as they come.", kCapacity);
  }
  ring.get()[head % kCapacity] = event;
  ++head;
  if (head - tail == 1 || guard.inherited()) ring_doorbell(*this);
}

bool EventQueue::pop(Event& event) {
  const bool found = head != tail;
  if (found) event = ring.get()[tail++ % kCapacity];
  reset_doorbell(*this);
  return found;
}

void EventQueue::withdraw(std::uint64_t element) {
  const Guard guard(lock);
  if (head == tail) return;
  std::uint32_t kept = tail;
  for (std::uint32_t position = tail; position != head; ++position) {
    const Event event = ring.get()[position % kCapacity];
    if (event.element != element) ring.get()[kept++ % kCapacity] = event;
  }
  head = kept;
  reset_doorbell(*this);
}

void broadcast(Adapter& adapter, ibv_event_type type, int port_number) {
  for (Context& context : fabric->contexts.touched()) {
    if (context.owner && context.adapter.get() == &adapter && !context.failed) {
      context.events->raise({type, static_cast<std::uint64_t>(port_number)});
    }
  }
}

}  // namespace ibnem::sim
