// Carrying out a send request. The process that posted it does the work of both adapters.
#pragma once

#include "sim/adapter/objects.h"

namespace ibnem::sim {

inline constexpr std::uint32_t kPsnMask = 0xffffff;

// What came of one attempt.
struct Reply {
  enum Kind : std::uint8_t {
    kDone,
    kMore,          // a piece has moved
    kNotReady,      // `value` is the responder's RNR timer
    kSilence,       // the requester will time out
    kPeerMigrated,  // the requester is to follow
    kError,         // `value` is the requester's completion status
  };

  Kind kind;
  std::uint8_t value = 0;

  static Reply error(ibv_wc_status status) { return {kError, static_cast<std::uint8_t>(status)}; }
};

// Appends the memory that `key` gives access to. False if it gives none.
inline bool translate(std::uint32_t lkey, std::uint32_t pd, std::uint32_t access,
                      std::uint64_t iova, std::uint64_t length, Segments& segments) {
  const Region& region = fabric->regions[lkey >> Region::kIndexShift];
  if (region.lkey.load(std::memory_order_acquire) != lkey || region.pd != pd) return false;
  const std::uint64_t offset = iova - region.iova;
  if ((region.access & access) != access || offset > region.length ||
      length > region.length - offset) {
    return false;
  }
  segments.add(region.address + offset, length);
  return true;
}

inline bool translate(std::span<const ibv_sge> list, std::uint32_t pd, std::uint32_t access,
                      Segments& segments) {
  for (const ibv_sge& sge : list) {
    if (sge.length != 0 && !translate(sge.lkey, pd, access, sge.addr, sge.length, segments)) {
      return false;
    }
  }
  return true;
}

// These need the requester's send lock.
void resume(Qp& qp);
Reply transmit_reliably(Qp& qp, Work& work, const Segments& local);
Reply transmit_datagram(Qp& qp, const Work& work, const Segments& local);
void release_held_datagrams(Qp& qp);
// Keeps a copy of a write to the pair's present responder. False if too many are kept already.
bool hold_write(Qp& qp, const Work& work, const Segments& local);

// Delivers those that are due, where the responder has not changed. Returns when the next one is.
Time land_late_writes();
void forget_late_writes();

// These need the responder's lock as well. respond() moves up to `limit` bytes.
Reply respond(QueuePair& responder, Work& work, const Segments& local, std::uint64_t limit);
// Places `piece` at `offset` in the receive that the responder holds. With the last piece of the
// `completion.byte_len` bytes it completes the receive.
Reply fill_receive(QueuePair& responder, const Segments& piece, std::uint64_t offset,
                   Completion& completion, bool solicited);

}  // namespace ibnem::sim
