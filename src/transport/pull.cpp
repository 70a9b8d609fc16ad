// Fetches large messages by RDMA read, striped over a stream's links by their speed.
#include <algorithm>

#include "transport/posting.h"

namespace ibnem::transport {
namespace {

// Below this a second read costs more than it saves.
constexpr std::size_t kLeastStriped = 128 << 10;
// While other gets keep the links busy, cutting one up only adds reads.
constexpr std::size_t kLeastPieceWhenBusy = 1 << 20;
// Bounds what a fault makes us read again.
constexpr std::size_t kLargestPiece = 16 << 20;
// Leaves most of the send queue to packets.
constexpr std::size_t kReadsInFlight = 16;

// Links that share a port share its speed.
double weight(const RcQp& link) {
  double sharers = 0;
  for (const RcQp* other : link.stream.links) {
    if (other->sending && other->port == link.port) ++sharers;
  }
  return link.gigabits / sharers;
}

}  // namespace

ibnem_status Engine::get(Stream& stream, std::unique_ptr<Get> get) {
  const Lock lock(mutex_);
  if (stream.ending) return IBNEM_FAILED;
  if (get->bytes >= kLeastStriped && !std::exchange(stream.wants_rails, true)) notify(stream);
  get->to_read.push_back({0, get->bytes});
  ++stream.open_gets;
  stream.gets.add(*get);
  ibnem_op& op = *get->op;
  op.get = get.release();  // the op owns it until its upcall
  progress(stream, Actor::kCaller);
  return IBNEM_PENDING;
}

void Engine::count_copy_fallback() {
  const Lock lock(mutex_);
  ++counters_.copy_fallbacks;
}

void Engine::progress_gets(Stream& stream) {
  while (Get* get = stream.gets.front()) {
    if (get->verdict == IBNEM_OK && !get->to_read.empty()) {
      if (!read_piece(stream, *get)) return;
    } else {
      stream.gets.pop();
      settle(stream, *get);
    }
  }
}

// Returns false if the get has to wait.
bool Engine::read_piece(Stream& stream, Get& get) {
  RcQp* chosen = nullptr;
  double least_load = 0;
  double total_weight = 0;
  for (RcQp* link : stream.links) {
    if (!link->sending || (get.keys.adapters >> link->remote_adapter & 1) == 0 ||
        !get.destination->valid_on(link->adapter, devices_[link->adapter].get())) {
      continue;
    }
    const double speed = weight(*link);
    const double load = static_cast<double>(link->bytes_in_flight) / speed;
    total_weight += speed;
    if (link->reads_in_flight < kReadsInFlight && has_sq_room(*link) &&
        (chosen == nullptr || load < least_load)) {
      chosen = link;
      least_load = load;
    }
  }
  if (total_weight == 0 && stream.outbound != nullptr) {
    get.verdict = IBNEM_USE_COPY;  // the stream has moved to adapters that these keys do not fit
    return true;
  }
  if (chosen == nullptr) return false;

  const double fraction = get.bytes < kLeastStriped ? 1 : weight(*chosen) / total_weight;
  const std::size_t share = std::max(
      (static_cast<std::size_t>(static_cast<double>(get.bytes) * fraction) / 4096 + 1) * 4096,
      stream.open_gets > 1 ? kLeastPieceWhenBusy : 0);
  Get::Piece& rest = get.to_read.back();
  const Get::Piece piece{
      rest.offset, std::min<std::size_t>({rest.bytes, share, kLargestPiece, chosen->max_read})};
  rest = {rest.offset + piece.bytes, rest.bytes - piece.bytes};
  if (rest.bytes == 0) get.to_read.pop_back();
  post_read(*chosen, &get, piece);
  return true;
}

void Engine::post_read(RcQp& link, Get* get, Get::Piece piece) {
  ibv_sge buffer{};
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_READ;
  request.sg_list = &buffer;
  if (get != nullptr) {
    buffer = {reinterpret_cast<std::uintptr_t>(get->buffer + piece.offset),
              static_cast<std::uint32_t>(piece.bytes),
              get->destination->region(link.adapter)->lkey};
    request.num_sge = 1;
    request.wr.rdma = {get->keys.address + piece.offset, get->keys.rkey[link.remote_adapter]};
    ++get->reads_in_flight;
  }
  link.reads.insert_after(std::next(link.reads.before_begin(), link.reads_in_flight++),
                          {link.slots.serial() + 1, get, piece});
  link.bytes_in_flight += piece.bytes;
  post(link, request, true);
}

// Deals with the reads whose slots have come free. A read that failed is over, so it is safe to
// repeat it on another QP.
void Engine::settle_reads(RcQp& link, ibv_wc_status status) {
  Stream& stream = link.stream;
  while (!link.reads.empty() && link.slots.is_complete(link.reads.front().serial)) {
    const RcQp::Read read = link.reads.front();
    link.reads.pop_front();
    --link.reads_in_flight;
    link.bytes_in_flight -= read.piece.bytes;
    stream.progressed = stream.progressed || status == IBV_WC_SUCCESS;
    if (read.get == nullptr) continue;
    Get& get = *read.get;
    --get.reads_in_flight;
    if (status == IBV_WC_SUCCESS) {
      counters_.rdma_bytes += read.piece.bytes;
      ++counters_.rdma_reads;
    } else if (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR ||
               status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR) {
      get.verdict = IBNEM_USE_COPY;  // the same read would only break the next QP too
    } else {
      get.to_read.push_back(read.piece);
      stream.gets.add(get);
    }
    settle(stream, get);
  }
}

void Engine::settle(Stream& stream, Get& get) {
  if (get.reads_in_flight != 0 || get.hook.listed()) return;
  if (get.verdict == IBNEM_USE_COPY) ++counters_.copy_fallbacks;
  --stream.open_gets;
  finish(stream, *get.op, get.verdict);
  if (stream.closing) notify(stream);
}

}  // namespace ibnem::transport
