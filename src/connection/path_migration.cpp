#include "connection/path_migration.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

constexpr unsigned kChecksBeforeReproposing = 8;
// Proposals that go unanswered for longer, about 6 s, go on only with the probes.
constexpr unsigned kEagerProposals = 12;

}  // namespace

TimePoint PathMigration::on_timer(Lane& lane, TimePoint now) {
  const PeerContext& context = lane.context;
  const bool arming = phase_ == Phase::kLoaded && backoff_.attempts() < kChecksBeforeReproposing;
  if (!context.leader() && !arming) return kNever;
  // An adapter does not notice that its alternate has gone stale, so any change of a port has it
  // chosen anew. Nothing else replaces it, since the two ends disagree while it changes.
  if (phase_ == Phase::kArmed && revisions_ == context.revisions()) return kNever;
  const auto due = [&] {
    return backoff_.attempts() < kEagerProposals ? backoff_.due()
                                                 : context.cm.probe_grid().after(backoff_.due());
  };
  if (now < due()) return due();

  if (arming) {
    query(lane, now);
    if (phase_ != Phase::kLoaded) return now;
    lane.probe();  // the adapters arm only when a packet passes
  } else {
    const std::vector<wire::Path> choices = context.paths().alternates(lane.path, lane.mtu);
    if (choices.empty()) return kNever;
    awaits_answer_ = true;
    wire::Datagram proposal =
        lane.datagram(Type::kProposeAlternate, choices[backoff_.attempts() % choices.size()]);
    proposal.current = lane.path;
    proposal.serial = ++serial_;
    context.send(proposal);
  }
  context.cm.schedule(backoff_, now);
  return due();
}

void PathMigration::receive(Lane& lane, const wire::Datagram& datagram, TimePoint now) {
  const wire::Path path = datagram.path.mirrored();
  const bool proposal = datagram.type == Type::kProposeAlternate;
  if (proposal ? datagram.serial <= serial_ : !awaits_answer_ || datagram.serial != serial_) return;
  // An end that has yet to follow its peer's migration still needs the old alternate.
  query(lane, now);
  if (datagram.current.mirrored() != lane.path || path == lane.path || !load(lane, path)) return;
  serial_ = datagram.serial;
  awaits_answer_ = false;
  if (proposal) {
    wire::Datagram answer = lane.datagram(Type::kAcceptAlternate, path);
    answer.current = lane.path;
    answer.serial = datagram.serial;
    lane.context.send(answer);
    lane.context.cm.schedule(backoff_, now);
  } else {
    lane.probe();
  }
}

bool PathMigration::load(Lane& lane, wire::Path path) {
  const PeerContext& context = lane.context;
  if (!context.paths().usable(path)) return false;
  const verbs::Port& port = context.cm.ports()[path.local];
  if (!port.address.migrates || port.address.adapter != lane.port().address.adapter) return false;
  const ibv_ah_attr vector = context.address_vector(path);
  // After a failure here the leader proposes again, and until then a fault means reconnecting.
  if (!lane.qp->verbs().load_alternate(port, vector, ack_timeout_of(context.cm.settings)))
    return false;
  alternate_ = path;
  revisions_ = context.revisions();
  remote_lid_ = vector.dlid;
  phase_ = Phase::kLoaded;
  backoff_.reset();
  return true;
}

void PathMigration::query(Lane& lane, TimePoint now) {
  if (phase_ == Phase::kUnarmed) return;
  auto actual = lane.qp->verbs().query_migration();
  if (!actual) {
    lane.qp->verbs().events.failure = "the queue pair cannot be queried";
    return;
  }
  const PeerContext& context = lane.context;
  const bool migrated = actual->current.port_num == context.cm.ports()[alternate_.local].number &&
                        actual->current.dlid == remote_lid_ &&
                        actual->current.src_path_bits == alternate_.local_bits;
  if (phase_ == Phase::kLoaded && (migrated || actual->state == IBV_MIG_ARMED)) {
    phase_ = Phase::kArmed;
    backoff_.reset();
    ++context.cm.counters.path_rearms;
    if (log_rearm_) {
      log_rearm_ = false;
      context.log(alternate_,
                  concat("has an alternate path to ", context.describe(),
                         " again: ", context.describe(alternate_)),
                  now);
    }
  }
  if (!migrated && actual->state != IBV_MIG_MIGRATED) return;
  phase_ = Phase::kUnarmed;
  awaits_answer_ = false;
  backoff_.reset();
  if (migrated) on_migrated(lane, now);
}

void PathMigration::on_migrated(Lane& lane, TimePoint now) {
  const PeerContext& context = lane.context;
  ConnectionManager& cm = context.cm;
  ++cm.counters.path_migrations;
  // A failback, or a migration forced as a test, is no fault of the link that it leaves.
  const bool failback = alternate_.same_ports(lane.home) && !lane.path.same_ports(lane.home);
  if (lane.number == 0 && !failback && cm.settings.apm_test_interval == 0) {
    context.count_fault(lane.path);
  }
  log_rearm_ = true;
  context.log(lane.path,
              concat("migrated its path to ", context.describe(), " from ",
                     context.describe(lane.path), " onto ", context.describe(alternate_)),
              now);
  lane.take_path(alternate_);
  lane.report_route();
  // The peer's adapter follows the next packet, and at once asks for any that the old path lost.
  lane.probe();
}

bool PathMigration::force(Lane& lane, TimePoint now) {
  const wire::Path before = lane.path;
  query(lane, now);
  if (lane.path == before && phase_ == Phase::kArmed &&
      lane.context.paths().promising(alternate_) && lane.qp->verbs().force_migration()) {
    query(lane, now);
  }
  return lane.path != before && lane.context.paths().promising(lane.path);
}

}  // namespace ibnem::connection
