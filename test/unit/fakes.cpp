#include "fakes.h"

#include "support/configuration.h"

namespace ibnem::fake {
namespace {

Status answer(bool refuses) {
  return refuses ? Error{"the fake refuses"} : Status{};
}

ibnem_binding bind(void* user, ibnem_stream* stream, const ibnem_caller* caller, void** context) {
  Host& host = *static_cast<Host*>(user);
  if (host.binding == IBNEM_BOUND) {
    *context = &host.apps.emplace_back(App{static_cast<stream::BoundStream*>(stream), *caller});
    as_caller();
    host.apps.back().stream->watch(IBNEM_FOR_NEWS);
  }
  return host.binding;
}

// An op whose data is shorter than it claims cannot be packed.
std::size_t pack(ibnem_op* op, std::size_t offset, void* to, std::size_t most) {
  const std::string& data = static_cast<Op*>(op)->data;
  return data.copy(static_cast<char*>(to), most, std::min(offset, data.size()));
}

ibnem_config config(Host& host) {
  return {
      .upcalls = {bind,
                  [](void* app, char* data, std::size_t bytes) {
                    static_cast<App*>(app)->received.append(data, bytes);
                  },
                  [](ibnem_op* op, ibnem_status status) { static_cast<Op*>(op)->result = status; },
                  pack,
                  [](void* app, std::uint32_t token) {
                    static_cast<App*>(app)->tokens_read.push_back(token);
                  },
                  [](void* app, const char* cause) {
                    static_cast<App*>(app)->ended = cause != nullptr ? cause : "";
                  }},
      .user = &host};
}

}  // namespace

wire::PacketHeader Posted::header() const {
  wire::PacketHeader header{};
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

wire::SegmentHeader Posted::segment() const {
  wire::SegmentHeader header{};
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  return header;
}

std::string Posted::payload() const {
  return bytes.substr(opcode == IBV_WR_SEND ? wire::kHeaderSize : 0);
}

Qp::Qp(std::uint32_t qpn, std::uint16_t inline_limit, ibv_pd* domain) {
  context_.ops.post_send = post_send;
  qp_ = {.context = &context_, .qp_context = this, .pd = domain, .qp_num = qpn};
  adopt(&qp_, inline_limit);
}

int Qp::post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** rejected) {
  Qp& self = *static_cast<Qp*>(qp->qp_context);
  *rejected = request;
  if (self.refuses) return EINVAL;
  Posted& posted = self.posted.emplace_back(Posted{hca::WrId(request->wr_id), request->opcode,
                                                   (request->send_flags & IBV_SEND_SIGNALED) != 0});
  const ibv_sge local = request->num_sge != 0 ? *request->sg_list : ibv_sge{};
  posted.solicited = (request->send_flags & IBV_SEND_SOLICITED) != 0;
  posted.inlined = (request->send_flags & IBV_SEND_INLINE) != 0;
  if (request->opcode == IBV_WR_RDMA_READ || request->opcode == IBV_WR_RDMA_WRITE) {
    posted.local = local;
    posted.remote_address = request->wr.rdma.remote_addr;
    posted.rkey = request->wr.rdma.rkey;
  } else {
    for (const ibv_sge& part : std::span(request->sg_list, request->num_sge)) {
      posted.bytes.append(reinterpret_cast<const char*>(part.addr), part.length);
    }
    if (posted.id.kind() == hca::WrId::Kind::kDatagramSend) {
      posted.handle = request->wr.ud.ah;
      posted.remote_qpn = request->wr.ud.remote_qpn;
    }
    if (request->opcode == IBV_WR_SEND_WITH_IMM) posted.immediate = request->imm_data;
  }
  return 0;
}

Status Qp::start_datagrams(const verbs::Port& /*port*/) {
  return Error{"it is an RC queue pair"};
}

Status Qp::connect(const verbs::Port& /*port*/, const verbs::RcParameters& parameters) {
  if (refuses) return answer(true);
  connected = parameters;
  migration.current = parameters.vector;
  return {};
}

Status Qp::move_to_error() {
  in_error = true;
  return answer(refuses);
}

Status Qp::load_alternate(const verbs::Port& /*port*/, const ibv_ah_attr& vector,
                          std::uint8_t /*ack_timeout*/) {
  if (refuses) return answer(true);
  alternate = vector;
  if (migration.state == IBV_MIG_MIGRATED) migration.state = IBV_MIG_REARM;
  return {};
}

Status Qp::force_migration() {
  if (refuses || !alternate || migration.state != IBV_MIG_ARMED) return answer(true);
  migration = {IBV_MIG_MIGRATED, *alternate};
  return {};
}

Result<hca::RcQp*> Adapters::create_qp(unsigned adapter, hca::Purpose /*purpose*/) {
  if (qps.size() >= max_qps) return Error{"the fake has no queue pair left"};
  hca::RcQp& qp = qps.insert(std::make_unique<hca::RcQp>(
      std::make_unique<Qp>(next_qpn++, max_inline, &domains[adapter]), send_depth, budget));
  qp.route.adapter = adapter;
  return &qp;
}

void Adapters::retire(hca::RcQp& qp, bool was_connected) {
  if (!was_connected) return qps.erase(qp.id);
  qp.verbs().move_to_error().ignore();  // it is destroyed either way
  retired.push_back(&qp);
}

Result<hca::SegmentQp*> Adapters::segment_qp(const verbs::Port& port) {
  if (!has_segment_qps) return Error{"the fake has no queue pair left"};
  const unsigned adapter = port.address.adapter;
  hca::SegmentQp& qp =
      segment_qps.try_emplace(port.name, adapter, port.number, srq, budget).first->second;
  if (qp.state() == hca::SegmentQp::State::kFailed) {
    qp.take_verbs();
    qp.close();
  }
  if (qp.state() == hca::SegmentQp::State::kClosed) {
    qp.open({{},
             std::move(*memory::PinnedPages::create(hca::SegmentQp::pinned_bytes(), {})),
             std::make_unique<Qp>(next_qpn++, max_inline, &domains[adapter])},
            send_depth);
  }
  return &qp;
}

Host::Host(std::uint32_t send_vbufs)
    : settings(default_settings()),
      wakeup(std::move(*EventFd::create())),
      shared(config(*this), settings, {kVbufSize, send_vbufs, 1}, wakeup) {
  shared.segments.clock = [] { return segment_time; };
  shared.send_pool.add(std::move(*memory::Slab::create(shared.send_pool.vbufs().shape(), {})));
  receive_pool_.add(std::move(*memory::Slab::create(receive_pool_.shape(), {})));
  for (unsigned adapter = 0; adapter < mrs_.size(); ++adapter) {
    mrs_[adapter] = {.pd = &adapters.domains[adapter], .lkey = 10 + adapter};
  }
}

Op& Host::send(stream::BoundStream& stream, std::string data, bool packed) {
  return submit(stream, ops_.emplace_back(), std::move(data), packed);
}

Op& Host::send_message(stream::BoundStream& stream, std::string data, std::uint16_t context,
                       bool packed) {
  Op& op = ops_.emplace_back();
  op.order = IBNEM_MESSAGE;
  op.context = context;
  return submit(stream, op, std::move(data), packed);
}

Op& Host::submit(stream::BoundStream& stream, Op& op, std::string data, bool packed) {
  as_caller();
  op.data = std::move(data);
  op.header = op.data.data();
  (packed ? op.packed_bytes : op.header_bytes) = op.data.size();
  op.result = stream.send(op);
  return op;
}

Op& Host::get(stream::BoundStream& stream, const ibnem_remote_buffer& remote,
              unsigned on_adapters) {
  return transfer(stream, stream::Transfer::Kind::kRendezvous, std::string(remote.bytes, 0), remote,
                  on_adapters);
}

Op& Host::transfer(stream::BoundStream& stream, stream::Transfer::Kind kind, std::string data,
                   const ibnem_remote_buffer& remote, unsigned on_adapters) {
  as_caller();
  Op& op = ops_.emplace_back();
  op.data = std::move(data);
  const hca::RcQp::Piece all{reinterpret_cast<std::byte*>(op.data.data()), remote.address,
                             op.data.size()};
  auto transfer =
      std::make_unique<stream::Transfer>(stream::Transfer{{}, kind, &op, remote, {all}, all.bytes});
  for (unsigned adapter = 0; adapter < mrs_.size(); ++adapter) {
    if ((on_adapters >> adapter & 1) != 0) transfer->mrs[adapter] = &mrs_[adapter];
  }
  op.result = stream.transfer(std::move(transfer));
  return op;
}

void Host::close(stream::BoundStream& stream, ibnem_closing how) {
  as_caller();
  const DataGuard guard(shared.mutex);
  stream.close(how);
}

void Host::deliver() {
  as_caller();
  const DataGuard guard(shared.mutex);
  ++shared.polls;
  streams.flush_open_packets();
  streams.deliver_ready();
}

void Host::on_timer() {
  const DataGuard guard(shared.mutex);
  streams.run_segment_timers(segment_time);
  streams.send_pending_acks();
  streams.serve_waiters();
}

void Host::receive(hca::RcQp& qp, const Posted& packet) {
  const DataGuard guard(shared.mutex);
  memory::Vbuf& vbuf = *receive_pool_.acquire();
  std::memcpy(vbuf.data, packet.bytes.data(), packet.bytes.size());
  ibv_wc completion{};
  completion.byte_len = packet.bytes.size();
  completion.qp_num = qp.verbs().number();
  completion.imm_data = packet.immediate;
  completion.wc_flags = packet.opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0;
  if (!streams.on_receive(completion, vbuf, qp.route.adapter, false)) {
    streams.owner(qp).fail(qp, "a packet broke the protocol", false);
  }
  streams.serve_waiters();
}

void Host::receive_segment(const Posted& segment, bool polled) {
  as_caller();
  stream::BoundStream* recipient = nullptr;
  memory::Vbuf* vbuf = nullptr;
  {
    const DataGuard guard(shared.mutex);
    if (receive_pool_.available() == 0) return;
    vbuf = receive_pool_.acquire();
    std::memcpy(vbuf->data + wire::kGrhSize, segment.bytes.data(), segment.bytes.size());
    ibv_wc completion{};
    completion.byte_len = wire::kGrhSize + segment.bytes.size();
    if (polled) recipient = streams.accept_segment_at_once(completion, *vbuf);
    if (recipient == nullptr) {
      streams.on_segment(completion, *vbuf, false);
      streams.serve_waiters();
      return;
    }
  }
  recipient->deliver(*vbuf);
  memory::release(*vbuf);
}

std::deque<Posted> Host::take_sent(hca::SegmentQp& qp) {
  const DataGuard guard(shared.mutex);
  std::deque<Posted> sent = std::exchange(Qp::of(qp).posted, {});
  for (const Posted& request : sent) {
    if (request.signaled) qp.complete_through(request.id.serial());
  }
  shared.segments.on_sends_complete();
  streams.serve_waiters();
  return sent;
}

void Host::complete(hca::RcQp& qp, const Posted& request, ibv_wc_status status) {
  if (status == IBV_WC_SUCCESS && request.local.length != 0) {
    auto* local = reinterpret_cast<void*>(request.local.addr);
    auto* remote = reinterpret_cast<void*>(request.remote_address);
    const bool writes = request.opcode == IBV_WR_RDMA_WRITE;
    std::memcpy(writes ? remote : local, writes ? local : remote, request.local.length);
  }
  const DataGuard guard(shared.mutex);
  streams.owner(qp).on_send_completion(qp, request.id.serial(), status);
  streams.serve_waiters();
}

void Host::reap() {
  const DataGuard guard(shared.mutex);
  for (hca::RcQp* qp : std::exchange(adapters.retired, {})) {
    streams.owner(*qp).on_destroyed(*qp);
    adapters.qps.erase(qp->id);
  }
}

hca::RcQp* Host::qp_numbered(std::uint32_t qpn) const {
  hca::RcQp* found = nullptr;
  adapters.qps.for_each([&](hca::RcQp& qp) {
    if (qp.verbs().number() == qpn) found = &qp;
  });
  return found;
}

Counters Host::counters() {
  const DataGuard guard(shared.mutex);
  return shared.counters;
}

bool Host::holds_no_vbuf() {
  const DataGuard guard(shared.mutex);
  const memory::VbufPool& send_pool = shared.send_pool.vbufs();
  return send_pool.available() == send_pool.size() &&
         receive_pool_.available() == receive_pool_.size();
}

ibnem_remote_buffer describe(const std::string& data, std::uint32_t token, unsigned on_adapters) {
  return {reinterpret_cast<std::uintptr_t>(data.data()),
          data.size(),
          on_adapters,
          {70, 71, 72, 73},
          token};
}

}  // namespace ibnem::fake
