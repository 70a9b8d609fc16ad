// Unreliable datagrams. A send succeeds whatever becomes of its packet.
#include <netinet/in.h>
#include <netinet/ip.h>

#include <algorithm>
#include <cstring>

#include "sim/adapter/membership.h"
#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

// A request with this bit in its Q_Key uses the queue pair's own.
constexpr std::uint32_t kOwnQkey = 1U << 31;
constexpr Time kLongestHold = 20 * kMillisecond;
// The transport headers and the checksum, which a packet's stated length includes.
constexpr std::uint32_t kTransportBytes = 24;
constexpr std::uint32_t kUdpBytes = 8;

void write_ipv4_header(const Path& path, std::uint32_t length, std::byte* target) {
  iphdr header{};
  header.version = 4;
  header.ihl = sizeof header / 4;
  header.tos = path.address.grh.traffic_class;
  header.tot_len = htons(sizeof header + kUdpBytes + kTransportBytes + length);
  header.frag_off = htons(IP_DF);
  header.ttl = path.address.grh.hop_limit;
  header.protocol = IPPROTO_UDP;
  std::memcpy(&header.saddr, path.source.value.raw + 12, sizeof header.saddr);
  std::memcpy(&header.daddr, path.address.grh.dgid.raw + 12, sizeof header.daddr);
  std::array<std::uint16_t, sizeof header / 2> words{};
  std::memcpy(words.data(), &header, sizeof header);
  std::uint32_t sum = 0;
  for (const std::uint16_t word : words) sum += word;
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  header.check = ~sum;
  std::memcpy(target, &header, sizeof header);
}

// The first 40 bytes of the receive buffer, for a datagram that has a global route.
void write_routing_header(const Path& path, std::uint32_t length, std::byte* target) {
  const bool over_udp = path.source.type == IBV_GID_TYPE_ROCE_V2;
  if (over_udp && path.source.ipv4()) {
    return write_ipv4_header(path, length, target + sizeof(ibv_grh) - sizeof(iphdr));
  }
  const ibv_global_route& route = path.address.grh;
  constexpr std::uint8_t kInfinibandTransport = 0x1b;
  const ibv_grh header{
      htonl(6U << 28 | route.traffic_class << 20 | (route.flow_label & IB_GRH_FLOWLABEL_MASK)),
      htons((over_udp ? kUdpBytes : 0) + kTransportBytes + length),
      over_udp ? std::uint8_t{IPPROTO_UDP} : kInfinibandTransport,
      route.hop_limit,
      path.source.value,
      route.dgid};
  std::memcpy(target, &header, sizeof header);
}

std::uint32_t qkey_of(const Qp& qp, const ibv_send_wr& request) {
  const std::uint32_t qkey = request.wr.ud.remote_qkey;
  return (qkey & kOwnQkey) != 0 ? qp.shared->connection.qkey : qkey;
}

bool accepts(const QueuePair& responder, const Qp& qp, const ibv_send_wr& request) {
  const Route& route = qp.link.route;
  const Path& binding = responder.primary();
  return responder.accepts_packets() && responder.type == IBV_QPT_UD &&
         responder.adapter == route.to->adapter && responder.number == request.wr.ud.remote_qpn &&
         binding.address.port_num == route.to->number &&
         responder.connection.qkey == qkey_of(qp, request) &&
         pkeys_match(route.pkey, route.to->pkey(binding.pkey_index));
}

bool knows_route(const Qp& qp, const ibv_ah_attr& address) {
  const ibv_ah_attr& last = qp.last_destination.address;
  return qp.link.route.to != nullptr && qp.link.topology_revision == fabric->topology_revision &&
         qp.link.own_revision == qp.shared->revision && address.is_global == 0 &&
         last.is_global == 0 && address.dlid == last.dlid &&
         address.src_path_bits == last.src_path_bits;
}

[[gnu::noinline]] void learn_route(Qp& qp, Path path) {
  Link& link = qp.link;
  link.topology_revision = fabric->topology_revision;
  link.own_revision = qp.shared->revision;
  path.pkey_index = qp.shared->primary().pkey_index;
  qp.last_destination.address = path.address;
  link.route = find_route(*qp.shared->adapter, path);
  link.peer = nullptr;
}

// Needs the responder's lock.
void receive(QueuePair& responder, const Qp& qp, const Path& path, const ibv_send_wr& request,
             const Segments& data) {
  if (!responder.process->alive()) return;
  if (!responder.receiving) responder.receiving = responder.receives->take(responder.receive);
  if (!responder.receiving) return;
  const Route& route = qp.link.route;
  const bool global = path.address.is_global != 0;
  std::array<std::byte, sizeof(ibv_grh)> header;
  if (global) {
    header = kGarbageGrh;
    write_routing_header(path, data.bytes, header.data());
  }
  Segments packet;
  packet.add(handle_of(global ? header.data() : kGarbageGrh.data()), header.size());
  for (const iovec& piece : std::span(data.pieces).first(data.count)) {
    packet.add(handle_of(piece.iov_base), piece.iov_len);
  }
  const bool immediate = request.opcode == IBV_WR_SEND_WITH_IMM;
  Completion completion{
      .byte_len = static_cast<std::uint32_t>(packet.bytes),
      .imm_data = immediate ? request.imm_data : 0,
      .sequence_or_source = qp.qp_num,
      .slid = static_cast<std::uint16_t>(route.to->roce() ? 0 : route.source),
      .opcode = IBV_WC_RECV,
      .wc_flags =
          static_cast<std::uint8_t>((immediate ? IBV_WC_WITH_IMM : 0) |
                                    (global ? std::uint8_t{IBV_WC_GRH} : Completion::kBlankGrh)),
      .pkey_index = static_cast<std::uint8_t>(responder.primary().pkey_index),
      .sl = path.address.sl,
      .dlid_path_bits = static_cast<std::uint8_t>(route.destination & route.to->path_bits_mask())};
  fill_receive(responder, packet, 0, completion, (request.send_flags & IBV_SEND_SOLICITED) != 0);
  fabric->count_bytes(*qp.shared, *route.from, *route.to, data.bytes);
}

[[gnu::noinline]] void find_responder_and_deliver(Qp& qp, const Path& path,
                                                  const ibv_send_wr& request,
                                                  const Segments& data) {
  Link& link = qp.link;
  link.peer = nullptr;
  QueuePair* responder = link.route.to->adapter->find_qp(request.wr.ud.remote_qpn);
  if (responder == nullptr) return;
  const Guard guard(responder->lock);
  if (!accepts(*responder, qp, request)) return;
  link.peer = responder;
  link.peer_revision = responder->revision;
  qp.last_destination.qpn = request.wr.ud.remote_qpn;
  qp.last_destination.qkey = request.wr.ud.remote_qkey;
  receive(*responder, qp, path, request, data);
}

// The last route and responder are remembered, as a reliable pair remembers its own.
[[gnu::flatten]] void deliver(Qp& qp, const Path& path, const ibv_send_wr& request,
                              const Segments& data) {
  if (!knows_route(qp, path.address)) learn_route(qp, path);
  const Link& link = qp.link;
  if (link.route.to == nullptr || data.bytes > link.route.largest_packet) return;
  if (link.peer != nullptr && qp.last_destination.qpn == request.wr.ud.remote_qpn &&
      qp.last_destination.qkey == request.wr.ud.remote_qkey) {
    const Guard guard(link.peer->lock);
    if (link.peer_revision == link.peer->revision)
      return receive(*link.peer, qp, path, request, data);
  }
  find_responder_and_deliver(qp, path, request, data);
}

// False if too many are held already.
bool hold(Qp& qp, const Path& path, const ibv_send_wr& request, const Segments& data, Time delay) {
  for (HeldDatagrams::Datagram& entry : qp.held->entries) {
    if (entry.due != 0) continue;
    entry.due = now() + delay;
    entry.path = path;
    entry.request = request;
    entry.length = data.bytes;
    data.gather_into(entry.data.data());
    put_on_agenda(qp, entry.due);
    return true;
  }
  return false;
}

}  // namespace

Reply transmit_datagram(Qp& qp, const Work& work, const Segments& local) {
  const Path& path = *work.destination;
  if (path.address.port_num != qp.shared->primary().address.port_num) {
    return Reply::error(IBV_WC_LOC_QP_OP_ERR);
  }
  const ibv_send_wr& request = *work.request;
  const Mishaps& mishaps = work.mishaps;
  if (mishaps.has(FaultKind::kUdDrop)) return {Reply::kDone};
  if (mishaps.has(FaultKind::kUdDuplicate)) deliver(qp, path, request, local);
  if (!mishaps.has(FaultKind::kUdDelay) ||
      !hold(qp, path, request, local, kMillisecond + mishaps.random % kLongestHold)) {
    deliver(qp, path, request, local);
  }
  return {Reply::kDone};
}

void release_held_datagrams(Qp& qp) {
  const Time time = now();
  for (HeldDatagrams::Datagram& entry : qp.held->entries) {
    if (entry.due > time) put_on_agenda(qp, entry.due);
    if (entry.due == 0 || entry.due > time) continue;
    entry.due = 0;
    Segments data;
    data.add(handle_of(entry.data.data()), entry.length);
    deliver(qp, entry.path, entry.request, data);
  }
}

}  // namespace ibnem::sim
