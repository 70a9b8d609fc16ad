#pragma once

#include "flow/pair_places.h"
#include "stream/data_path.h"

namespace ibnem::connection {

// A stream's standing among those that want RC queue pairs: its place, if it has one, and its heat.
class PairClaim {
 public:
  [[nodiscard]] bool has_place() const { return place_ != kNone; }
  // Returns false if none is free.
  bool take_place(flow::PairPlaces& places, stream::DataPath& data_path) {
    if (!has_place()) place_ = places.take(data_path.stream().id).value_or(kNone);
    if (has_place()) data_path.stream().rdma_offer = stream::RdmaOffer::kAll;
    return has_place();
  }
  void release_place(flow::PairPlaces& places) {
    if (has_place()) places.release(std::exchange(place_, kNone));
  }
  // Either end has no place for it. Its transfers are copied, until its traffic earns it one.
  void deny(flow::PairPlaces& places, stream::DataPath& data_path) {
    release_place(places);
    data_path.offer_rdma(stream::RdmaOffer::kNone);
  }

  flow::Heat heat;

 private:
  static constexpr flow::PairPlaces::Place kNone = UINT16_MAX;

  flow::PairPlaces::Place place_ = kNone;
};

}  // namespace ibnem::connection
