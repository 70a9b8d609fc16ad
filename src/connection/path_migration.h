#pragma once

#include "connection/lane.h"

namespace ibnem::connection {

// Automatic path migration of one QP: keeps it armed with an alternate path, and follows the
// adapter when that moves the QP there.
//
// The leader sends each proposal along the proposed path itself, so an answer shows that the path
// works. Only then do both ends load it.
class PathMigration {
 public:
  // Proposes an alternate, or checks whether the loaded one is armed. Returns when it is next due.
  TimePoint on_timer(Lane& lane, TimePoint now);
  // Takes a proposal, or the answer to ours.
  void receive(Lane& lane, const wire::Datagram& datagram, TimePoint now);
  // Asks the adapter whether the QP has armed or migrated, and updates the lane's path.
  void query(Lane& lane, TimePoint now);
  // Returns whether the QP is now on its alternate, and that path looks sound.
  bool force(Lane& lane, TimePoint now);

  [[nodiscard]] bool has_alternate_on(wire::Path ports) const {
    return phase_ != Phase::kUnarmed && alternate_.same_ports(ports);
  }

 private:
  enum class Phase : std::uint8_t { kUnarmed, kLoaded, kArmed };

  bool load(Lane& lane, wire::Path path);
  void on_migrated(Lane& lane, TimePoint now);

  flow::Backoff backoff_;
  std::uint32_t serial_ = 0;      // of the latest proposal
  std::uint32_t revisions_ = 0;   // of both ends' ports, when the alternate was loaded
  wire::Path alternate_;          // loaded, unless unarmed
  std::uint16_t remote_lid_ = 0;  // of the alternate, as loaded
  Phase phase_ = Phase::kUnarmed;
  bool awaits_answer_ : 1 = false;
  bool log_rearm_ : 1 = false;  // the log has told of a migration, and not yet of a new alternate
};

}  // namespace ibnem::connection
