#include "sim/fabric/queue_pair.h"

#include "sim/fabric/fabric.h"

namespace ibnem::sim {

void QueuePair::raise(ibv_event_type event) const {
  owner->events->raise({event, handle});
}

void QueuePair::fail(ibv_event_type cause) {
  if (state == IBV_QPS_ERR || state == IBV_QPS_RESET) return;
  raise(cause);
  fail();
}

void QueuePair::fail() {
  if (state == IBV_QPS_ERR) return;
  state = IBV_QPS_ERR;
  ++revision;
  flush_receives();
  // An SRQ in error gives no word of its last request.
  if (uses_srq && !receives->broken) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  process->schedule_now();
}

void QueuePair::flush_receives() {
  if (receiving) fail_receive(IBV_WC_WR_FLUSH_ERR);
  while (!uses_srq && receives->take(receive)) fail_receive(IBV_WC_WR_FLUSH_ERR);
}

void QueuePair::fail_receive(ibv_wc_status status) {
  receiving = false;
  recv_cq->add({.wr_id = receive.wr_id,
                .qp_index = index,
                .status = static_cast<std::uint8_t>(status),
                .opcode = IBV_WC_RECV},
               false);
}

void QueuePair::switch_to_alternate() {
  active_path ^= 1U;
  migration = IBV_MIG_MIGRATED;
  alternate_loaded = false;
  migration_unconfirmed = true;
  ++revision;
}

void QueuePair::confirm_migration() {
  if (!migration_unconfirmed) return;
  migration_unconfirmed = false;
  fabric->count(kPathMigrations);
  raise(IBV_EVENT_PATH_MIG);
}

}  // namespace ibnem::sim
