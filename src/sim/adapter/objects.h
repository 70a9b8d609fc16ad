// The verbs objects as this process holds them. Each extends the structure that the program sees.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <new>

#include "sim/adapter/batch.h"
#include "sim/adapter/locked_memory.h"
#include "sim/adapter/send_queue.h"
#include "sim/adapter/single_threaded.h"
#include "sim/fabric/resources.h"

// Marks a function that replaces one of libibverbs or libc.
#define IBNEM_SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace ibnem::sim {

// The library does without the C++ runtime, whose version is the program's choice, and so without
// operator new.
struct Delete {
  template <typename T>
  void operator()(T* object) const {
    std::destroy_at(object);
    std::free(object);
  }
};
template <typename T>
using Owned = std::unique_ptr<T, Delete>;

template <typename T, typename... Arguments>
Owned<T> make(Arguments... arguments) {
  static_assert(alignof(T) <= alignof(std::max_align_t));
  void* memory = std::malloc(sizeof(T));
  return Owned<T>(memory != nullptr ? new (memory) T{arguments...} : nullptr);
}

inline std::nullptr_t fail_null(int error) {
  errno = error;
  return nullptr;
}
inline int fail_with(int error) {
  errno = error;
  return error;
}
inline int fail_minus_one(int error) {
  errno = error;
  return -1;
}

// A list threaded through its members' `next_sibling`.
template <typename T>
class Siblings {
 public:
  [[nodiscard]] T* first() const { return first_; }
  void add(T& member) {
    member.next_sibling = first_;
    first_ = &member;
  }
  void remove(T& member) {
    T** link = &first_;
    while (*link != &member) link = &(*link)->next_sibling;
    *link = member.next_sibling;
  }

 private:
  T* first_ = nullptr;
};

// The reading end of an EventQueue.
class EventPipe {
 public:
  EventPipe() = default;
  ~EventPipe();
  EventPipe(const EventPipe&) = delete;
  EventPipe& operator=(const EventPipe&) = delete;

  // These two return false with errno set.
  bool open();
  // Blocks unless the program has made the descriptor non-blocking. `claim` sees the event while
  // its object cannot be destroyed.
  bool wait(Event& event, void (*claim)(const Event&));

  // Leaves the descriptor ready for ever.
  void hang_up() const;

  void attach(EventQueue& queue);
  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] EventQueue& queue() const { return *queue_; }

 private:
  EventQueue* queue_ = nullptr;
  int fd_ = -1;
  int doorbell_ = -1;
};

struct Device : ibv_device {
  // Provider libraries take every device for one of libibverbs' larger ones, and read on.
  std::array<char, 512> padding;
  Adapter* adapter;
};

struct Cq;
struct Qp;

struct OpenDevice : verbs_context {
  Context* shared;
  Adapter* adapter;
  EventPipe events;
  Lock lists;
  Siblings<Qp> qps;
  Siblings<Cq> cqs;
  std::uint64_t pinned_bytes;
  bool single_threaded;
  // RDMAV_ALLOW_DISASSOC_DESTROY was set.
  bool forgives_destroys;
  // Its device has been removed, and the last event read.
  std::atomic<bool> hung_up;
};

struct Pd : ibv_pd {
  std::atomic<int> users;
};

struct Mr : ibv_mr {
  Region* shared;
};

struct Ah : ibv_ah {
  Path path;
};

struct Channel : ibv_comp_channel {
  EventPipe events;
};

struct Cq : ibv_cq {
  CompletionQueue* shared;
  Process* process;
  std::atomic<int> users;
  std::uint32_t async_events_read;
  std::uint32_t comp_events_read;
  Cq* next_sibling;
  QueueMemory memory;
  Occupancy polling;
};

struct Srq : ibv_srq {
  ReceiveQueue* shared;
  std::atomic<int> users;
  std::uint32_t events_read;
  QueueMemory memory;
  Occupancy posting;
};

// What a sender has checked about its connection. It holds until one of the revisions changes.
struct Link {
  QueuePair* peer;
  Route route;
  std::uint32_t topology_revision;
  std::uint32_t own_revision;
  std::uint32_t peer_revision;
  // The responder answers to another queue pair, so no acknowledgement comes back.
  bool one_way;
  // Longer messages run into a difference between the MTUs on the way.
  std::uint32_t safe_length;
};

struct Destination {
  ibv_ah_attr address;
  std::uint32_t qpn;
  std::uint32_t qkey;
};

// Datagrams that a ud-delay fault is holding back.
struct HeldDatagrams {
  struct Datagram {
    Time due;  // 0 if the entry is free
    Path path;
    ibv_send_wr request;
    std::uint32_t length;
    std::array<std::byte, 4096> data;
  };
  std::array<Datagram, 64> entries;
};

struct Qp : ibv_qp {
  // The rest of an ibv_qp_ex, which starts with the ibv_qp.
  alignas(ibv_qp_ex) std::array<std::byte, sizeof(ibv_qp_ex) - sizeof(ibv_qp)> extension;
  QueuePair* shared;
  ibv_qp_cap cap;
  bool signal_all;
  std::uint32_t events_read;
  Qp* next_sibling;

  // Guards the rest.
  Lock send_lock;
  SendQueue waiting;
  std::uint32_t sends_posted;
  std::uint32_t next_psn;
  std::uint32_t max_message;
  bool announce_drain;
  Link link;
  Destination last_destination{};  // of a datagram; `link` is to that
  Owned<HeldDatagrams> held;

  // For the agenda.
  std::atomic<Time> due;
  bool on_agenda;
  Qp* next_on_agenda;

  // The IBV_QP_EX_WITH_* flags, or 0 for a pair without the ibv_wr_* calls.
  std::uint64_t send_ops;
  // Held from ibv_wr_start to the end of the batch.
  Lock batch_lock;
  Batch batch;

  QueueMemory memory;
  Occupancy posting_sends;
  Occupancy posting_receives;
};

inline OpenDevice& device_of(ibv_context* context) {
  return *static_cast<OpenDevice*>(verbs_get_ctx(context));
}

inline std::uint64_t handle_of(const void* object) {
  return reinterpret_cast<std::uint64_t>(object);
}

// Sets errno, as a verb on a failed adapter does.
inline bool has_failed(ibv_context* context) {
  if (!device_of(context).shared->failed) return false;
  errno = EIO;
  return true;
}

// Sets errno, as a destroy verb does once its device has been removed. The object then stays.
inline bool cannot_destroy(ibv_context* context) {
  const OpenDevice& device = device_of(context);
  if (!device.shared->removed || device.forgives_destroys) return false;
  errno = EIO;
  return true;
}

// One of an adapter's limited resources, given back unless the object's creation goes through.
class Charge {
 public:
  Charge(ibv_context* context, Resource resource);
  ~Charge();
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  // False, with errno set, if the adapter has failed or has no more.
  explicit operator bool() const { return context_ != nullptr; }
  void keep() { context_ = nullptr; }

 private:
  Context* context_ = nullptr;
  Resource resource_;
};

// Blocks until the program has acknowledged all the events that it has read for an object.
void await_acknowledgements(pthread_mutex_t& mutex, pthread_cond_t& condition,
                            const std::uint32_t& acknowledged, std::uint32_t read);

// The entries of ibv_context_ops and verbs_context.
int poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions);
int req_notify_cq(ibv_cq* cq, int solicited_only);
int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad);
int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad);
int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* attr, std::size_t size);
ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* init);

bool offers_send_ops(ibv_qp_type type, std::uint64_t send_ops);
// Fills in the pair's ibv_wr_* calls. False if there is no memory for a batch.
bool offer_builders(Qp& qp);

// Copies out the messages that still travel with their completions.
void settle_payloads(CompletionQueue& queue);
// Removes a queue pair's unpolled completions, as mlx5 does on reset and destruction.
void discard_completions(CompletionQueue& queue, QueuePair& qp);
// Drops all work without completions. Needs the send lock.
void reset(Qp& qp);

}  // namespace ibnem::sim
