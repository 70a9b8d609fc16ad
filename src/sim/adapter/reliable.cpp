// The way of a request on a reliable connection: the route, the responder's checks of the packet
// headers, and path migration.
#include <algorithm>

#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

// Whether a packet sent along `sent` is one that the responder expects on `expected`.
bool arrives_on(const Route& route, const Path& sent, QueuePair& responder, const Path& expected) {
  const Route back = find_route(*responder.adapter, expected);
  if (back.to != route.from || back.from != route.to || back.source != route.destination ||
      back.destination != route.source || !pkeys_match(back.pkey, route.pkey)) {
    return false;
  }
  return !route.from->roce() ||
         (sent.source.type == expected.source.type && sent.source.vlan == expected.source.vlan &&
          same_gid(sent.source.value, expected.address.grh.dgid) &&
          same_gid(sent.address.grh.dgid, expected.source.value));
}

void arm(QueuePair& qp) {
  ibv_mig_state expected = IBV_MIG_REARM;
  if (qp.migration.compare_exchange_strong(expected, IBV_MIG_ARMED)) ++qp.revision;
}

// Every packet says whether its sender is in the MIGRATED state. An armed responder takes that as
// a request to migrate, and a rearming one takes its absence as leave to arm.
Reply check_path(QueuePair& requester, const Link& link, const Path& path) {
  QueuePair& responder = *link.peer;
  const ibv_mig_state own = requester.migration;
  if (arrives_on(link.route, path, responder, responder.primary()) &&
      !(own == IBV_MIG_MIGRATED && responder.migration == IBV_MIG_ARMED)) {
    if (own != IBV_MIG_MIGRATED && responder.migration != IBV_MIG_MIGRATED && !link.one_way) {
      arm(responder);
      arm(requester);
    }
    return {Reply::kDone};
  }
  if (link.one_way) return {Reply::kSilence};
  if (own == IBV_MIG_MIGRATED && responder.migration == IBV_MIG_ARMED) {
    if (arrives_on(link.route, path, responder, responder.alternate())) {
      responder.switch_to_alternate();
      return {Reply::kDone};
    }
    if (!responder.migration_refused) responder.raise(IBV_EVENT_PATH_MIG_ERR);
    responder.migration_refused = true;
  } else if (own == IBV_MIG_ARMED && responder.migration_unconfirmed &&
             find_route(*responder.adapter, responder.primary()).to != nullptr) {
    return {Reply::kPeerMigrated};
  }
  return {Reply::kSilence};
}

// The slow checks, whose result the Link remembers. Needs the responder's lock.
Reply check_link(Qp& qp, const Path& path) {
  Link& link = qp.link;
  QueuePair& requester = *qp.shared;
  QueuePair& responder = *link.peer;
  link.peer_revision = responder.revision;
  if (!responder.accepts_packets() || responder.type != IBV_QPT_RC ||
      responder.adapter != link.route.to->adapter ||
      responder.number != requester.connection.dest_qp || !responder.process->alive()) {
    return {Reply::kSilence};
  }
  // A packet does not say which queue pair sent it. Only its PSN keeps a stranger out.
  link.one_way = responder.connection.dest_qp != requester.number;
  const Reply reply = check_path(requester, link, path);
  if (reply.kind != Reply::kDone) return reply;
  responder.confirm_migration();
  if (responder.state == IBV_QPS_RTR && !responder.established) responder.raise(IBV_EVENT_COMM_EST);
  responder.established = true;
  const std::uint32_t own_mtu = mtu_bytes(requester.connection.mtu);
  const std::uint32_t peer_mtu = mtu_bytes(responder.connection.mtu);
  link.safe_length = own_mtu == peer_mtu && own_mtu <= link.route.largest_packet
                         ? ~0U
                         : std::min({own_mtu, peer_mtu, link.route.largest_packet});
  return reply;
}

// For a message that the two ends would cut into different packets, or a link would not carry.
Reply refuse_packets(const Qp& qp, const Work& work) {
  QueuePair& responder = *qp.link.peer;
  const QueuePair& data_source = work.fetches() ? responder : *qp.shared;
  const std::uint64_t packet =
      std::min<std::uint64_t>(work.length, mtu_bytes(data_source.connection.mtu));
  if (packet > qp.link.route.largest_packet) return {Reply::kSilence};
  if (work.fetches()) return Reply::error(IBV_WC_BAD_RESP_ERR);
  responder.fail(IBV_EVENT_QP_REQ_ERR);
  return Reply::error(IBV_WC_REM_INV_REQ_ERR);
}

// How many reads and atomics the responder would have to hold at once.
std::uint32_t fetches_in_flight(Qp& qp) {
  const std::uint32_t most = qp.shared->connection.max_rd_atomic;
  std::uint32_t count = 1;
  for (std::uint32_t i = 1; i < qp.waiting.size() && count < most; ++i) {
    if (!qp.waiting[i].fetches() || qp.waiting[i].has_flag(IBV_SEND_FENCE)) break;
    ++count;
  }
  return count;
}

// A delayed request moves in up to four pieces of whole packets.
std::uint64_t piece_limit(const Work& work, std::uint32_t mtu) {
  if (!work.mishaps.has(FaultKind::kDelay)) return work.length;
  const std::uint64_t packets = (work.length + mtu - 1) / mtu;
  return (packets / 4 + 1 + work.mishaps.random % (packets / 2 + 1)) * mtu;
}

Reply deliver(Qp& qp, Work& work, const Segments& local) {
  const Link& link = qp.link;
  QueuePair& responder = *link.peer;
  if (responder.expected_psn != qp.next_psn || !responder.process->alive()) {
    return {Reply::kSilence};
  }
  if (work.length > link.safe_length) return refuse_packets(qp, work);
  if (work.fetches()) {
    if (link.one_way) return {Reply::kSilence};
    if (fetches_in_flight(qp) > responder.connection.max_dest_rd_atomic) {
      responder.fail(IBV_EVENT_QP_REQ_ERR);
      return Reply::error(IBV_WC_REM_INV_REQ_ERR);
    }
  }
  if (work.mishaps.has(FaultKind::kLateWrite) && work.done == 0 && hold_write(qp, work, local)) {
    return Reply::error(IBV_WC_RETRY_EXC_ERR);
  }
  const ibv_mtu mtu = qp.shared->connection.mtu;
  const Reply reply = respond(responder, work, local, piece_limit(work, mtu_bytes(mtu)));
  if (reply.kind != Reply::kDone) {
    return link.one_way && reply.kind != Reply::kMore ? Reply{Reply::kSilence} : reply;
  }
  const std::uint32_t packets = work.length == 0 ? 1 : ((work.length - 1) >> (7 + mtu)) + 1;
  responder.expected_psn = qp.next_psn = (qp.next_psn + packets) & kPsnMask;
  if (work.fetches()) {
    fabric->count_bytes(responder, *link.route.to, *link.route.from, work.length);
  } else {
    fabric->count_bytes(*qp.shared, *link.route.from, *link.route.to, work.length);
  }
  work.delivered = true;
  work.ack_lost = link.one_way || work.mishaps.has(FaultKind::kAckLoss);
  return {work.ack_lost ? Reply::kSilence : Reply::kDone};
}

Reply relink_and_deliver(Qp& qp, Work& work, const Segments& local) {
  QueuePair& requester = *qp.shared;
  Link& link = qp.link;
  link.topology_revision = fabric->topology_revision;
  link.own_revision = requester.revision;
  const Path& path = requester.primary();
  link.route = find_route(*requester.adapter, path);
  link.peer = link.route.to != nullptr
                  ? link.route.to->adapter->find_qp(requester.connection.dest_qp)
                  : nullptr;
  if (link.peer == nullptr) return {Reply::kSilence};
  Reply reply{};
  bool answered = false;
  {
    const Guard guard(link.peer->lock);
    reply = check_link(qp, path);
    if (reply.kind != Reply::kDone) {
      link.peer = nullptr;
      return reply;
    }
    answered = !link.one_way;
    reply = deliver(qp, work, local);
  }
  if (answered) {
    const Guard guard(requester.lock);
    if (&path == &requester.primary()) requester.confirm_migration();
  }
  return reply;
}

}  // namespace

Reply transmit_reliably(Qp& qp, Work& work, const Segments& local) {
  if (work.fetches() && qp.shared->connection.max_rd_atomic == 0) {
    return Reply::error(IBV_WC_LOC_QP_OP_ERR);
  }
  if (work.is_atomic() && work.length != sizeof(std::uint64_t)) {
    return Reply::error(IBV_WC_LOC_LEN_ERR);
  }
  const Link& link = qp.link;
  if (link.peer != nullptr && link.topology_revision == fabric->topology_revision &&
      link.own_revision == qp.shared->revision) {
    const Guard guard(link.peer->lock);
    if (link.peer_revision == link.peer->revision) return deliver(qp, work, local);
  }
  return relink_and_deliver(qp, work, local);
}

}  // namespace ibnem::sim
