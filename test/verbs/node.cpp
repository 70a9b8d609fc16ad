#include "verbs/node.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

namespace verbs_test {
namespace {

using Clock = std::chrono::steady_clock;

void require(int error, const char* what) {
  if (error != 0) throw std::runtime_error(std::string(what) + ": " + std::strerror(error));
}

template <typename T>
Handle<T> own(T* object, const char* what) {
  require(object == nullptr ? errno : 0, what);
  return Handle<T>(object);
}

bool is_named(ibv_device* device, std::string_view prefix) {
  return std::string_view(device->name).starts_with(prefix);
}

std::uint8_t pattern(std::uint8_t seed, std::size_t position) {
  return (seed + position + position / 251) % 255 + 1;
}

}  // namespace

Handle<ibv_context> open_device(int host, int hca) {
  setenv("IBNEM_SIM_HOST", std::to_string(host).c_str(), 1);
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                  ibv_free_device_list);
  errno = ENODEV;
  if (count <= hca) return nullptr;
  const bool simulated = std::getenv("IBNEM_SIM_FABRIC") != nullptr;
  return Handle<ibv_context>(ibv_open_device(list.get()[simulated ? hca : host % count]));
}

bool readable(int fd, Milliseconds patience) {
  pollfd request{fd, POLLIN, 0};
  return ::poll(&request, 1, static_cast<int>(std::max(patience, 0ms).count())) == 1;
}

Node::Node(int host, const Shape& wanted)
    : shape(wanted),
      memory(shape.bytes),
      context(own(open_device(host, shape.hca).release(), "opening a device")),
      pd(own(ibv_alloc_pd(context.get()), "ibv_alloc_pd")),
      mr(own(ibv_reg_mr(pd.get(), memory.data(), memory.size(), kAllAccess), "ibv_reg_mr")),
      channel(own(ibv_create_comp_channel(context.get()), "ibv_create_comp_channel")),
      cq(own(ibv_create_cq(context.get(), shape.cq_depth, this, channel.get(), 0), "a CQ")) {
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  if (shape.srq_depth != 0) {
    ibv_srq_init_attr request;
    std::memset(&request, 0, sizeof request);  // libibverbs reads the padding
    request.attr = {shape.srq_depth, 1, 0};
    srq = own(ibv_create_srq(pd.get(), &request), "ibv_create_srq");
  }
  renew_qp();
}

bool Node::on_soft_roce() const {
  return is_named(context->device, "rxe");
}

bool Node::on_soft_roce_6_1() const {
  utsname system{};
  uname(&system);
  return on_soft_roce() && std::string_view(system.release).starts_with("6.1.");
}

bool Node::is_error(ibv_wc_status status, ibv_wc_status named) const {
  return on_soft_roce() ? status != IBV_WC_SUCCESS : status == named;
}

ibv_device_attr Node::limits() const {
  ibv_device_attr attr{};
  require(ibv_query_device(context.get(), &attr), "ibv_query_device");
  return attr;
}

ibv_port_attr Node::port_attr(int port) const {
  ibv_port_attr attr{};
  require(ibv_query_port(context.get(), port != 0 ? port : shape.port, &attr), "ibv_query_port");
  return attr;
}

ibv_qp_attr Node::query(int mask) const {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  require(ibv_query_qp(qp.get(), &attr, mask, &init), "ibv_query_qp");
  return attr;
}

// RoCE v2 over IPv4 where there is one.
int Node::gid_index(int port) const {
  const int length = port_attr(port).gid_tbl_len;
  for (int index = 0; index < length; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context.get(), port != 0 ? port : shape.port, index, &entry, 0) == 0 &&
        entry.gid_type != IBV_GID_TYPE_ROCE_V1 &&
        (entry.gid_type == IBV_GID_TYPE_IB || entry.gid.raw[0] == 0)) {
      return index;
    }
  }
  return 0;
}

Address Node::address(int port) const {
  Address result{port_attr(port).lid, {}, qp->qp_num};
  ibv_query_gid(context.get(), port != 0 ? port : shape.port, gid_index(port), &result.gid);
  return result;
}

ibv_ah_attr Node::path_to(const Address& peer, int port) const {
  return {.grh = {.dgid = peer.gid,
                  .sgid_index = static_cast<std::uint8_t>(gid_index(port)),
                  .hop_limit = 64},
          .dlid = peer.lid,
          .is_global = port_attr(port).link_layer == IBV_LINK_LAYER_ETHERNET,
          .port_num = static_cast<std::uint8_t>(port != 0 ? port : shape.port)};
}

ibv_qp_init_attr Node::qp_request() const {
  return {.send_cq = cq.get(),
          .recv_cq = cq.get(),
          .srq = srq.get(),
          .cap = {shape.depth, shape.depth, 3, 3, shape.max_inline},
          .qp_type = shape.type};
}

void Node::renew_qp() {
  qp.reset();
  ibv_qp_init_attr request = qp_request();
  if (shape.send_ops == 0) {
    qp = own(ibv_create_qp(pd.get(), &request), "ibv_create_qp");
    return;
  }
  ibv_qp_init_attr_ex extended{.send_cq = request.send_cq,
                               .recv_cq = request.recv_cq,
                               .srq = request.srq,
                               .cap = request.cap,
                               .qp_type = request.qp_type,
                               .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                               .pd = pd.get(),
                               .send_ops_flags = shape.send_ops};
  qp.reset(ibv_create_qp_ex(context.get(), &extended));
  if (qp == nullptr) throw std::runtime_error("ibv_create_qp_ex failed");
}

std::pair<ibv_qp_attr, int> Node::step(ibv_qp_state state, const Address& peer,
                                       const Tuning& tuning) const {
  const ibv_qp_attr attr{.qp_state = state,
                         .path_mtu = tuning.mtu,
                         .qkey = kQkey,
                         .rq_psn = tuning.psn,
                         .sq_psn = tuning.psn,
                         .dest_qp_num = peer.qp,
                         .qp_access_flags = static_cast<unsigned int>(tuning.access),
                         .ah_attr = state == IBV_QPS_RTR ? path_to(peer) : ibv_ah_attr{},
                         .pkey_index = tuning.pkey_index,
                         .max_rd_atomic = tuning.reads,
                         .max_dest_rd_atomic = tuning.reads,
                         .min_rnr_timer = 12,
                         .port_num = shape.port,
                         .timeout = tuning.timeout,
                         .retry_cnt = tuning.retries,
                         .rnr_retry = tuning.rnr_retries};
  const bool reliable = shape.type == IBV_QPT_RC;
  int mask = IBV_QP_STATE;
  if (state == IBV_QPS_INIT) {
    mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (reliable ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
  }
  if (state == IBV_QPS_RTR && reliable) {
    mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (state == IBV_QPS_RTS) mask |= IBV_QP_SQ_PSN;
  if (state == IBV_QPS_RTS && reliable) {
    mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return {attr, mask};
}

void Node::take_step(ibv_qp_state state, const Address& peer, const Tuning& tuning) const {
  auto [attr, mask] = step(state, peer, tuning);
  require(ibv_modify_qp(qp.get(), &attr, mask), "ibv_modify_qp");
}

void Node::connect(const Address& peer, const Tuning& tuning) const {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    take_step(state, peer, tuning);
  }
}

Handle<ibv_ah> Node::handle_for(const Address& peer) const {
  ibv_ah_attr attr = path_to(peer);
  return own(ibv_create_ah(pd.get(), &attr), "ibv_create_ah");
}

ibv_sge Node::sge(std::size_t offset, std::uint32_t length) const {
  return {reinterpret_cast<std::uint64_t>(memory.data()) + offset, length, mr->lkey};
}

Request Node::send(std::uint32_t length, std::uint64_t id) const {
  return {sge(0, length),
          {.wr_id = id,
           .num_sge = length != 0 ? 1 : 0,
           .opcode = IBV_WR_SEND,
           .send_flags = IBV_SEND_SIGNALED}};
}

Request Node::rdma(ibv_wr_opcode opcode, std::uint32_t length, const Node& peer) const {
  Request request = send(length);
  request.wr.opcode = opcode;
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.wr.atomic = {peer.sge(0, 0).addr, 0, 0, peer.mr->rkey};
  } else {
    request.wr.wr.rdma = {peer.sge(0, 0).addr, peer.mr->rkey};
  }
  return request;
}

Request Node::datagram(std::uint32_t length, ibv_ah* ah, const Node& peer) const {
  Request request = send(length);
  request.wr.wr.ud = {ah, peer.qp->qp_num, kQkey};
  return request;
}

int Node::try_post(Request request) const {
  if (request.wr.sg_list == nullptr) request.wr.sg_list = &request.sge;
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp.get(), &request.wr, &bad);
}

int Node::try_receive(ibv_sge buffer, std::uint64_t id) const {
  ibv_recv_wr request{id, nullptr, &buffer, 1};
  ibv_recv_wr* bad = nullptr;
  return srq != nullptr ? ibv_post_srq_recv(srq.get(), &request, &bad)
                        : ibv_post_recv(qp.get(), &request, &bad);
}

void Node::post(const Request& request) const {
  require(try_post(request), "ibv_post_send");
}

void Node::receive(std::uint32_t length, std::uint64_t id, std::size_t offset) const {
  require(try_receive(sge(offset, length), id), "posting a receive");
}

std::optional<ibv_wc> Node::poll(Milliseconds patience) const {
  const auto deadline = Clock::now() + patience;
  for (ibv_wc wc{};; usleep(20)) {
    const bool late = Clock::now() >= deadline;
    const int count = ibv_poll_cq(cq.get(), 1, &wc);
    require(count < 0 ? EIO : 0, "ibv_poll_cq");
    if (count == 1) return wc;
    if (late) return std::nullopt;
  }
}

ibv_wc Node::wait() const {
  const std::optional<ibv_wc> wc = poll(kPatience);
  if (!wc) throw std::runtime_error("no completion came");
  return *wc;
}

ibv_wc_status Node::run(const Request& request) const {
  post(request);
  return wait().status;
}

std::optional<ibv_async_event> Node::event(ibv_event_type type, Milliseconds patience) const {
  const auto deadline = Clock::now() + patience;
  while (readable(context->async_fd, std::chrono::ceil<Milliseconds>(deadline - Clock::now()))) {
    ibv_async_event next{};
    require(ibv_get_async_event(context.get(), &next) != 0 ? errno : 0, "ibv_get_async_event");
    ibv_ack_async_event(&next);
    if (next.event_type == type) return next;
  }
  return std::nullopt;
}

void Node::fill(std::uint8_t seed) {
  for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = pattern(seed, i);
}

bool Node::holds(std::uint8_t seed, std::size_t length, std::size_t offset) const {
  for (std::size_t i = 0; i < length; ++i) {
    if (memory.at(offset + i) != pattern(seed, i)) return false;
  }
  return true;
}

Pair::Pair(const Shape& shape, const Tuning& tuning) : a(0, shape), b(1, shape) {
  a.connect(b.address(), tuning);
  b.connect(a.address(), tuning);
  a.fill(1);
}

}  // namespace verbs_test
