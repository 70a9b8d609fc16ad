// What programs have asked of an adapter, for the report. None of it is counted on the data path.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace ibnem::sim {

// The values from 0 to 255 that an attribute has had.
class SeenValues {
 public:
  void add(std::uint8_t value) { words_[value / 64] |= std::uint64_t{1} << value % 64; }
  [[nodiscard]] bool has(std::uint8_t value) const {
    return (words_[value / 64] >> value % 64 & 1) != 0;
  }

 private:
  std::array<std::atomic<std::uint64_t>, 4> words_;
};

class Maximum {
 public:
  void note(std::uint64_t value) {
    std::uint64_t known = value_;
    while (known < value && !value_.compare_exchange_weak(known, value)) {
    }
  }
  [[nodiscard]] std::uint64_t get() const { return value_; }

 private:
  std::atomic<std::uint64_t> value_;
};

struct Usage {
  using Count = std::atomic<std::uint64_t>;

  Count opens;
  Count single_threaded_opens;
  Count port_queries;
  Count address_handles;
  Count blocked_resolutions;
  Count commands;
  Count rc_pairs;
  Count ud_pairs;
  Count refused_pairs;
  Count regions;
  Count relaxed_regions;
  // Of receive queues that are gone. One that still exists keeps its own count.
  Count receives_posted;
  Count queue_bytes;
  Maximum peak_pairs;
  Maximum peak_queue_bytes;
  Maximum largest_srq;
  Maximum largest_send_queue_bytes;
  SeenValues comp_vectors;
  SeenValues ack_timeouts;
  SeenValues traffic_classes;
};

}  // namespace ibnem::sim
