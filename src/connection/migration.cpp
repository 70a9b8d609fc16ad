// Keeps a connection armed with an alternate path, and brings it back to its own port.
//
// The leader sends each proposal along the proposed path itself, so an answer shows that the path
// works. Only then do both ends hold it.
#include "connection/connection.h"
#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

constexpr unsigned kChecksBeforeReproposing = 8;
constexpr std::uint8_t kMostReturns = 5;

}  // namespace

std::uint32_t Connection::revisions() const {
  return context_.cm.identity().revision + context_.remote.revision();
}

TimePoint Connection::on_alternate_timer(TimePoint now) {
  using enum Migration::Phase;
  Migration& m = migration_;
  const bool arming = m.phase == kLoaded && m.backoff.attempts() < kChecksBeforeReproposing;
  if (!context_.leader() && !arming) return kNever;
  // A stale alternate stays armed without complaint, so any change of a port has it chosen anew.
  // Nothing else does: while it changes, the two ends disagree.
  if (m.phase == kArmed && m.revisions == revisions()) return kNever;
  if (now < m.backoff.due()) return m.backoff.due();

  if (arming) {
    read_migration_state(now);
    if (m.phase != kLoaded) return now;
    context_.data_path.probe(*qp_);  // arming needs a packet to pass
  } else {
    const std::vector<wire::Path> choices = context_.paths().alternates(path_, mtu_);
    if (choices.empty()) return kNever;
    const wire::Path proposed = choices[m.backoff.attempts() % choices.size()];
    m.awaits_answer = true;
    wire::Datagram proposal = datagram(Type::kProposeAlternate, proposed);
    proposal.current = path_;
    proposal.serial = ++m.serial;
    context_.send(proposal);
  }
  m.backoff.schedule(now, context_.cm.random);
  return m.backoff.due();
}

void Connection::on_alternate(const wire::Datagram& datagram, TimePoint now) {
  Migration& m = migration_;
  const wire::Path path = datagram.path.mirrored();
  const bool proposal = datagram.type == Type::kProposeAlternate;
  if (proposal ? datagram.serial <= m.serial : !m.awaits_answer || datagram.serial != m.serial) {
    return;
  }
  // While one end has migrated and the other has not, its alternate must stay as it is.
  read_migration_state(now);
  if (datagram.current.mirrored() != path_ || path == path_ || !load_alternate(path)) return;
  m.serial = datagram.serial;
  m.awaits_answer = false;
  if (proposal) {
    wire::Datagram answer = this->datagram(Type::kAcceptAlternate, path);
    answer.current = path_;
    answer.serial = datagram.serial;
    context_.send(answer);
    m.backoff.schedule(now, context_.cm.random);
  } else {
    context_.data_path.probe(*qp_);
  }
}

bool Connection::load_alternate(wire::Path path) {
  const std::vector<verbs::Port>& ports = context_.cm.ports();
  if (!context_.paths().usable(path) || !ports[path.local].address.migrates ||
      ports[path.local].address.adapter != ports[path_.local].address.adapter) {
    return false;
  }
  // A failure leaves reconnecting as the way out, and the leader proposes again.
  if (!qp_->verbs().load_alternate(ports[path.local], vector(path),
                                   context_.cm.settings.ack_timeout)) {
    return false;
  }
  migration_.alternate = path;
  migration_.revisions = revisions();
  migration_.remote_lid = vector(path).dlid;
  migration_.phase = Migration::Phase::kLoaded;
  migration_.backoff.reset();
  return true;
}

void Connection::read_migration_state(TimePoint now) {
  using enum Migration::Phase;
  Migration& m = migration_;
  if (m.phase == kUnarmed) return;
  auto actual = qp_->verbs().query_migration();
  if (!actual) {
    qp_->verbs().events.failure = "the queue pair cannot be queried";
    return;
  }
  ConnectionManager& cm = context_.cm;
  const ibv_ah_attr alternate = vector(m.alternate);
  const bool migrated = actual->current.port_num == alternate.port_num &&
                        actual->current.dlid == m.remote_lid &&
                        actual->current.src_path_bits == alternate.src_path_bits;
  if (m.phase == kLoaded && (migrated || actual->state == IBV_MIG_ARMED)) {
    m.phase = kArmed;
    m.backoff.reset();
    ++cm.counters.path_rearms;
    if (m.announce) {
      m.announce = false;
      cm.log.say_limited(concat("has an alternate path to ", context_.describe(),
                                " again: ", context_.describe(m.alternate)),
                         now);
    }
  }
  if (!migrated && actual->state != IBV_MIG_MIGRATED) return;
  m.phase = kUnarmed;
  m.awaits_answer = false;
  m.backoff.reset();
  if (!migrated) return;

  ++cm.counters.path_migrations;
  const wire::Path first = context_.paths().rail(0);
  const bool homeward = m.alternate.same_ports(first) && !path_.same_ports(first);
  if (lane_ == 0 && !homeward && cm.settings.apm_test_interval == 0) context_.count_fault(path_);
  m.announce = true;
  cm.log.say_limited(concat("migrated its path to ", context_.describe(), " from ",
                            context_.describe(path_), " onto ", context_.describe(m.alternate)),
                     now);
  path_ = m.alternate;
  port_generation_ = cm.generation(path_.local);
  return_due_ = now + 2s * (1 << returns_);
  report_route();
  // The peer's adapter follows the next packet, and at once asks for any that the old path lost.
  context_.data_path.probe(*qp_);
}

bool Connection::migrate(TimePoint now) {
  if (state_ != State::kUp) return false;
  const wire::Path before = path_;
  read_migration_state(now);
  if (path_ == before && migration_.phase == Migration::Phase::kArmed &&
      context_.paths().promising(migration_.alternate) && qp_->verbs().force_migration()) {
    read_migration_state(now);
  }
  return path_ != before && context_.paths().promising(path_);
}

std::optional<wire::Path> Connection::home() const {
  const unsigned rail = lane_ == 0 ? 0 : (lane_ - 1) % wire::kMaxPorts;
  const wire::Path path = context_.paths().rail(rail);
  if (!context_.leader() || path.same_ports(path_)) return {};
  return path;
}

TimePoint Connection::on_return_timer(TimePoint now) {
  const auto path = home();
  if (!path) return kNever;
  // Packets lose nothing by staying where a dead path has sent them, and a move is a moment
  // unarmed. A rail that stayed would leave its port idle.
  home_was_down_ = home_was_down_ || !context_.paths().promising(*path);
  if (!context_.paths().promising(*path) || (lane_ == 0 && !home_was_down_)) return kNever;
  if (now >= return_due_) {
    context_.send(datagram(Type::kPing, *path));
    return_due_ = now + 1s;
  }
  return return_due_;
}

// Each return doubles the wait for the next, so that a flapping port is soon left alone.
void Connection::return_home(wire::Path path, TimePoint now) {
  if (home() != path) return;
  const bool by_migration =
      migration_.phase != Migration::Phase::kUnarmed && migration_.alternate.same_ports(path);
  returns_ = std::min<std::uint8_t>(returns_ + 1, kMostReturns);
  if (by_migration && !migrate(now)) return;
  if (!by_migration) open(path, now);
  home_was_down_ = false;
  ++context_.cm.counters.path_returns;
}

}  // namespace ibnem::connection
