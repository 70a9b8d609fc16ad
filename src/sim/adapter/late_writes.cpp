// RDMA writes that a late-write fault keeps on the wire, after their requester has given them up.
#include <algorithm>
#include <optional>
#include <utility>

#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

constexpr Time kLeastLateness = 5 * kMillisecond;
constexpr Time kMostLateness = 30 * kMillisecond;

struct LateWrite {
  Time due;  // 0 if the entry is free
  QueuePair* responder;
  std::uint32_t revision;  // of the responder
  std::uint32_t psn;
  ibv_send_wr request;
  std::byte* data;
  std::uint64_t length;
};

Lock late_lock;
std::array<LateWrite, 32> late_writes;

std::optional<LateWrite> take_due(Time time, Time& next) {
  const Guard guard(late_lock);
  for (LateWrite& write : late_writes) {
    if (write.due != 0 && write.due <= time) return std::exchange(write, {});
    if (write.due != 0) next = std::min(next, write.due);
  }
  return {};
}

void land(const LateWrite& write) {
  QueuePair& responder = *write.responder;
  const Guard guard(responder.lock);
  if (responder.revision != write.revision || !responder.accepts_packets() ||
      responder.expected_psn != write.psn || !responder.process->alive()) {
    return;
  }
  Work work{.request = &write.request, .length = write.length};
  Segments data;
  data.add(handle_of(write.data), write.length);
  respond(responder, work, data, write.length);
}

}  // namespace

bool hold_write(Qp& qp, const Work& work, const Segments& local) {
  const Guard guard(late_lock);
  auto* const entry = std::find_if(late_writes.begin(), late_writes.end(),
                                   [](const LateWrite& write) { return write.due == 0; });
  if (entry == late_writes.end()) return false;
  auto* const data = static_cast<std::byte*>(std::malloc(work.length));
  if (data == nullptr) return false;
  local.gather_into(data);
  const Time due = now() + kLeastLateness + work.mishaps.random % (kMostLateness - kLeastLateness);
  *entry = {due,  qp.link.peer, qp.link.peer->revision, qp.next_psn, *work.request,
            data, work.length};
  qp.shared->process->schedule(due);
  return true;
}

Time land_late_writes() {
  Time next = kNever;
  while (const auto write = take_due(now(), next)) {
    land(*write);
    std::free(write->data);
  }
  return next;
}

void forget_late_writes() {
  late_writes = {};
  std::construct_at(&late_lock);
}

}  // namespace ibnem::sim
