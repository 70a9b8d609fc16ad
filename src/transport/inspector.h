#pragma once

#include "support/record.h"
#include "transport/control.h"
#include "transport/registrar.h"

namespace ibnem::transport {

// Gathers what an endpoint's parts know, for MPI_T, the counter file and ibnem-info --live.
// Any thread that holds no lock may call it.
class Inspector {
 public:
  Inspector(const Member& member, Control& control, stream::Shared& shared, hca::HcaSet& hcas,
            Progress& progress, Registrar& registrar)
      : member_(member),
        control_(control),
        shared_(shared),
        hcas_(hcas),
        progress_(progress),
        registrar_(registrar) {}

  Counters counters();
  Record record();
  Activity activity();
  // As ibnem_show_pending.
  void show_pending(std::span<const ibnem_pending> some, std::uint64_t count);

 private:
  void add_streams(Activity& activity);

  const Member& member_;
  Control& control_;
  stream::Shared& shared_;
  hca::HcaSet& hcas_;
  Progress& progress_;
  Registrar& registrar_;
  const std::uint64_t started_ms_ = wall_milliseconds();
  std::vector<ibnem_pending> pending_ GUARDED_BY(data_lock);
  std::uint64_t pending_count_ GUARDED_BY(data_lock) = 0;
  TimePoint shown_at_ GUARDED_BY(data_lock){};
};

}  // namespace ibnem::transport
