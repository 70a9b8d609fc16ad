#pragma once

#include "hca/rc_qp.h"
#include "hca/segment_qp.h"
#include "support/clock.h"
#include "support/locks.h"
#include "wire/datagram.h"

namespace ibnem::hca {

// An adapter's last few QPs are kept for the more pressing of these.
enum class Purpose { kRail, kFirst, kEssential };

// Where streams get their queue pairs: from the adapters, or in a unit test from a fake.
class QpSource {
 public:
  virtual ~QpSource() = default;

  // The source keeps owning the QP.
  virtual Result<RcQp*> create_qp(unsigned adapter, Purpose purpose) REQUIRES(control_lock)
      EXCLUDES(data_lock) = 0;
  // Destroys the QP once it has flushed, and then tells its stream.
  virtual void retire(RcQp& qp, bool was_connected) REQUIRES(control_lock) EXCLUDES(data_lock) = 0;
  // Opens it if it is closed, and fails while the last one is still flushing.
  virtual Result<SegmentQp*> segment_qp(const verbs::Port& port) REQUIRES(control_lock)
      EXCLUDES(data_lock) = 0;
  // What this end can offer a peer on that port.
  [[nodiscard]] virtual wire::Terms terms(const verbs::Port& port) const REQUIRES(control_lock) = 0;
};

}  // namespace ibnem::hca
