// What many counter files say of each port, and which of them is most likely bad.
#pragma once

#include <map>

#include "support/record.h"

namespace ibnem::info {

struct PortSum : PortRecord {
  std::string host;
  std::map<std::string, std::uint64_t> faults_by_host;  // of the other end
};

struct SlowPort {
  const PortSum* port;
  std::uint64_t usual_gigabits;
};

class PortTally {
 public:
  void add(const Record& record);
  // By host and name.
  [[nodiscard]] std::vector<PortSum> sums() const;

 private:
  // The flaps that one process saw in its life.
  struct Sighting {
    std::uint64_t until_ms;
    std::uint64_t from_ms;
    std::uint64_t flaps;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated 0 for a pointer
    auto operator<=>(const Sighting&) const = default;
  };
  struct Entry {
    PortSum sum;
    std::uint64_t latest_ms = 0;
    std::vector<Sighting> sightings;
  };

  static std::uint64_t count_flaps(std::vector<Sighting> sightings);

  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

// The likeliest first. It leaves out a port whose faults the earlier ones explain.
std::vector<const PortSum*> find_suspects(const std::vector<PortSum>& ports);
// Those with at most half the speed that is usual for a port of their name.
std::vector<SlowPort> find_slow_ports(const std::vector<PortSum>& ports);

}  // namespace ibnem::info
