// Fetches large messages by RDMA read, striped over a stream's links by their speed.
#include <algorithm>

#include "transport/posting.h"

namespace ibnem::transport {
namespace {

// Below this a second read costs more than it saves.
constexpr std::size_t kLeastStriped = 128 << 10;
// While other pulls keep the links busy, cutting one up only adds reads.
constexpr std::size_t kLeastPieceWhenBusy = 1 << 20;
// Bounds what a fault makes us read again.
constexpr std::size_t kLargestPiece = 16 << 20;
// Leaves most of the send queue to packets.
constexpr std::size_t kReadsInFlight = 16;

// Links that share a port share its speed.
double weight(const Link& link) {
  double sharers = 0;
  for (const Link* other : link.stream.links) {
    if (other->sending && other->port == link.port) ++sharers;
  }
  return link.gigabits / sharers;
}

}  // namespace

ibnem_status Engine::pull(Stream& stream, std::unique_ptr<Pull> pull) {
  const Lock lock(mutex_);
  if (stream.ending) return IBNEM_FAILED;
  if (pull->bytes >= kLeastStriped && !std::exchange(stream.wants_rails, true)) alert(stream);
  pull->to_read.push_back({0, pull->bytes});
  ++stream.open_pulls;
  stream.pulls.add(*pull);
  ibnem_op& op = *pull->op;
  op.pull = pull.release();  // the op owns it until its upcall
  pump(stream, Actor::kCaller);
  return IBNEM_PENDING;
}

void Engine::count_copy_fallback() {
  const Lock lock(mutex_);
  ++counters_.copy_fallbacks;
}

void Engine::pump_pulls(Stream& stream) {
  while (Pull* pull = stream.pulls.front()) {
    if (pull->verdict == IBNEM_OK && !pull->to_read.empty()) {
      if (!read_piece(stream, *pull)) return;
    } else {
      stream.pulls.pop();
      settle(stream, *pull);
    }
  }
}

// Returns false if the pull has to wait.
bool Engine::read_piece(Stream& stream, Pull& pull) {
  Link* chosen = nullptr;
  double least_load = 0;
  double total_weight = 0;
  for (Link* link : stream.links) {
    if (!link->sending || (pull.keys.adapters >> link->remote_adapter & 1) == 0 ||
        !pull.destination->valid_on(link->adapter, devices_[link->adapter].get())) {
      continue;
    }
    const double speed = weight(*link);
    const double load = static_cast<double>(link->bytes_in_flight) / speed;
    total_weight += speed;
    if (link->reads_in_flight < kReadsInFlight && has_slot(*link) &&
        (chosen == nullptr || load < least_load)) {
      chosen = link;
      least_load = load;
    }
  }
  if (total_weight == 0 && stream.outbound != nullptr) {
    pull.verdict = IBNEM_USE_COPY;  // the stream has moved to adapters that these keys do not fit
    return true;
  }
  if (chosen == nullptr) return false;

  const double fraction = pull.bytes < kLeastStriped ? 1 : weight(*chosen) / total_weight;
  const std::size_t share = std::max(
      (static_cast<std::size_t>(static_cast<double>(pull.bytes) * fraction) / 4096 + 1) * 4096,
      stream.open_pulls > 1 ? kLeastPieceWhenBusy : 0);
  Pull::Piece& rest = pull.to_read.back();
  const Pull::Piece piece{
      rest.offset, std::min<std::size_t>({rest.bytes, share, kLargestPiece, chosen->max_read})};
  rest = {rest.offset + piece.bytes, rest.bytes - piece.bytes};
  if (rest.bytes == 0) pull.to_read.pop_back();
  post_read(*chosen, &pull, piece);
  return true;
}

void Engine::post_read(Link& link, Pull* pull, Pull::Piece piece) {
  ibv_sge buffer{};
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_READ;
  request.sg_list = &buffer;
  if (pull != nullptr) {
    buffer = {reinterpret_cast<std::uintptr_t>(pull->buffer + piece.offset),
              static_cast<std::uint32_t>(piece.bytes),
              pull->destination->region(link.adapter)->lkey};
    request.num_sge = 1;
    request.wr.rdma = {pull->keys.address + piece.offset, pull->keys.rkey[link.remote_adapter]};
    ++pull->reads_in_flight;
  }
  link.reads.insert_after(std::next(link.reads.before_begin(), link.reads_in_flight++),
                          {link.slots.serial() + 1, pull, piece});
  link.bytes_in_flight += piece.bytes;
  post(link, request, true);
}

// Deals with the reads whose slots have come free. A read that failed is over, so it is safe to
// repeat it on another pair.
void Engine::settle_reads(Link& link, ibv_wc_status status) {
  Stream& stream = link.stream;
  while (!link.reads.empty() && link.slots.is_complete(link.reads.front().serial)) {
    const Link::Read read = link.reads.front();
    link.reads.pop_front();
    --link.reads_in_flight;
    link.bytes_in_flight -= read.piece.bytes;
    stream.progressed = stream.progressed || status == IBV_WC_SUCCESS;
    if (read.pull == nullptr) continue;
    Pull& pull = *read.pull;
    --pull.reads_in_flight;
    if (status == IBV_WC_SUCCESS) {
      counters_.rdma_bytes += read.piece.bytes;
      ++counters_.rdma_reads;
    } else if (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR ||
               status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR) {
      pull.verdict = IBNEM_USE_COPY;  // the same read would only break the next pair too
    } else {
      pull.to_read.push_back(read.piece);
      stream.pulls.add(pull);
    }
    settle(stream, pull);
  }
}

void Engine::settle(Stream& stream, Pull& pull) {
  if (pull.reads_in_flight != 0 || pull.hook.listed()) return;
  if (pull.verdict == IBNEM_USE_COPY) ++counters_.copy_fallbacks;
  --stream.open_pulls;
  finish(stream, *pull.op, pull.verdict);
  if (stream.closing) alert(stream);
}

}  // namespace ibnem::transport
