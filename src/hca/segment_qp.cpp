#include "hca/segment_qp.h"

namespace ibnem::hca {

void SegmentQp::open(Verbs verbs, std::uint32_t depth) {
  IBNEM_ASSERT(state_ == State::kClosed && depth <= kDepth);
  verbs_ = std::move(verbs);
  raw_ = verbs_.qp->get();
  qpn_ = verbs_.qp->number();
  max_inline_ = verbs_.qp->max_inline();
  const ibv_mr* mr = verbs_.headers->registration().mr(0);
  headers_lkey_ = mr != nullptr ? mr->lkey : 0;
  entries_.emplace(depth, budget_);
  state_ = State::kOpen;
  ++generation_;
}

void SegmentQp::fail() {
  if (state_ != State::kOpen) return;
  state_ = State::kFailed;
  ++generation_;
}

void SegmentQp::begin_flush(TimePoint until) {
  state_ = State::kFlushing;
  flush_until_ = until;
}

SegmentQp::Verbs SegmentQp::take_verbs() {
  for (auto& [address, destination] : destinations_) {
    verbs_.handles.push_back(std::move(destination.handle));
    verbs_.handles.push_back(std::move(destination.previous));
  }
  return std::exchange(verbs_, {});
}

void SegmentQp::close() {
  entries_.reset();
  qpn_ = kNoQp;
  state_ = State::kClosed;
}

// An InfiniBand handle stays good. A RoCE handle holds a MAC address, and a newer one replaces it.
const SegmentQp::Destination& SegmentQp::destination(const ibv_ah_attr& vector,
                                                     std::shared_ptr<ibv_ah> handle) {
  Address address{vector.dlid, vector.src_path_bits, vector.grh.sgid_index, {}};
  std::memcpy(std::get<3>(address).data(), vector.grh.dgid.raw, sizeof vector.grh.dgid.raw);
  Destination& known = destinations_.try_emplace(address, Destination{this}).first->second;
  if (!known.handle || (vector.dlid == 0 && known.handle != handle)) {
    known.previous = std::exchange(known.handle, std::move(handle));
  }
  return known;
}

bool SegmentQp::reads(const memory::Vbuf& vbuf) const {
  if (!entries_) return false;
  for (std::uint32_t serial = entries_->serial(); !entries_->is_complete(serial); --serial) {
    if (reading_[serial % kDepth] == &vbuf) return true;
  }
  return false;
}

}  // namespace ibnem::hca
