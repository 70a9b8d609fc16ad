// One end of a connection, on whichever verbs devices are visible. Set-up that fails throws.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace verbs_test {

using namespace std::chrono_literals;
using Milliseconds = std::chrono::milliseconds;

struct Destroy {
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
  void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
  void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
  void operator()(ibv_ah* ah) const { ibv_destroy_ah(ah); }
};
template <typename T>
using Handle = std::unique_ptr<T, Destroy>;

inline constexpr int kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess;
inline constexpr std::uint32_t kQkey = 0x1234;
inline constexpr std::uint32_t kGrhBytes = 40;
// For what must happen, even in an emulated guest on a busy machine; and for what must not.
inline constexpr Milliseconds kPatience = 10s;
inline constexpr Milliseconds kQuiet = 50ms;

struct Shape {
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t depth = 16;
  std::uint32_t srq_depth = 0;
  int cq_depth = 64;
  std::uint32_t max_inline = 64;
  std::size_t bytes = 64 << 10;
  std::uint8_t port = 1;
  int hca = 0;
  // IBV_QP_EX_WITH_* flags, which ask for the ibv_wr_* calls.
  std::uint64_t send_ops = 0;
};

struct Tuning {
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint8_t timeout = 18;
  std::uint8_t retries = 6;
  std::uint8_t rnr_retries = 7;
  std::uint8_t reads = 4;
  std::uint32_t psn = 100;
  int access = kRemoteAccess;
  std::uint16_t pkey_index = 0;
};
// Gives up on a silent peer after about 12 ms.
inline constexpr Tuning kImpatient{.timeout = 10, .retries = 2};

struct Address {
  std::uint16_t lid;
  ibv_gid gid;
  std::uint32_t qp;
};

// A signaled request with one scatter entry. Change what differs, then post it.
struct Request {
  ibv_sge sge;
  ibv_send_wr wr;
};

// Null, with errno set, on failure. On the software adapter `host` is the simulated host, and
// elsewhere it chooses among the devices.
Handle<ibv_context> open_device(int host, int hca = 0);
bool readable(int fd, Milliseconds patience);

class Node {
 public:
  explicit Node(int host, const Shape& shape = {});

  // Each use of these three marks a difference that docs/software-adapter.md lists.
  [[nodiscard]] bool on_soft_roce() const;
  [[nodiscard]] bool on_soft_roce_6_1() const;
  // Whether `status` is the error that the verbs name. Soft-RoCE may give another error.
  [[nodiscard]] bool is_error(ibv_wc_status status, ibv_wc_status named) const;

  [[nodiscard]] ibv_device_attr limits() const;
  [[nodiscard]] ibv_port_attr port_attr(int port = 0) const;
  [[nodiscard]] ibv_qp_attr query(int mask) const;
  [[nodiscard]] ibv_qp_state state() const { return query(IBV_QP_STATE).qp_state; }
  // Port 0 is that of the node's shape.
  [[nodiscard]] Address address(int port = 0) const;
  [[nodiscard]] ibv_ah_attr path_to(const Address& peer, int port = 0) const;
  [[nodiscard]] int gid_index(int port = 0) const;

  [[nodiscard]] ibv_qp_init_attr qp_request() const;
  void renew_qp();
  // The attributes of the step that leads to `state`, and their mask.
  [[nodiscard]] std::pair<ibv_qp_attr, int> step(ibv_qp_state state, const Address& peer = {},
                                                 const Tuning& tuning = {}) const;
  void take_step(ibv_qp_state state, const Address& peer = {}, const Tuning& tuning = {}) const;
  void connect(const Address& peer, const Tuning& tuning = {}) const;
  [[nodiscard]] Handle<ibv_ah> handle_for(const Address& peer) const;

  [[nodiscard]] ibv_sge sge(std::size_t offset, std::uint32_t length) const;
  [[nodiscard]] Request send(std::uint32_t length, std::uint64_t id = 0) const;
  [[nodiscard]] Request rdma(ibv_wr_opcode opcode, std::uint32_t length, const Node& peer) const;
  [[nodiscard]] Request datagram(std::uint32_t length, ibv_ah* ah, const Node& peer) const;
  // These two return an errno value, and the next two throw instead.
  [[nodiscard]] int try_post(Request request) const;
  [[nodiscard]] int try_receive(ibv_sge buffer, std::uint64_t id = 0) const;
  void post(const Request& request) const;
  void receive(std::uint32_t length, std::uint64_t id = 0, std::size_t offset = 0) const;

  [[nodiscard]] std::optional<ibv_wc> poll(Milliseconds patience) const;
  [[nodiscard]] ibv_wc wait() const;
  [[nodiscard]] bool quiet() const { return !poll(kQuiet); }
  // Posts, and waits for the status.
  [[nodiscard]] ibv_wc_status run(const Request& request) const;
  // Acknowledges events up to the first of this type. The element is for comparing only.
  [[nodiscard]] std::optional<ibv_async_event> event(ibv_event_type type,
                                                     Milliseconds patience = kPatience) const;

  void fill(std::uint8_t seed);
  // Whether `length` bytes at `offset` are the first of those that fill(seed) writes.
  [[nodiscard]] bool holds(std::uint8_t seed, std::size_t length, std::size_t offset = 0) const;

  Shape shape;
  std::vector<std::uint8_t> memory;
  Handle<ibv_context> context;
  Handle<ibv_pd> pd;
  Handle<ibv_mr> mr;
  Handle<ibv_comp_channel> channel;
  Handle<ibv_cq> cq;
  Handle<ibv_srq> srq;
  Handle<ibv_qp> qp;
};

// Hosts 0 and 1, connected. The memory of `a` is filled with seed 1, and that of `b` is zero.
struct Pair {
  explicit Pair(const Shape& shape = {}, const Tuning& tuning = {});

  Node a;
  Node b;
};

}  // namespace verbs_test
