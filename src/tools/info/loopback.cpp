#include <algorithm>
#include <thread>

#include "support/clock.h"
#include "support/text.h"
#include "tools/info/check.h"
#include "verbs/completion_queue.h"
#include "verbs/queue_pair.h"

namespace ibnem::info {
namespace {

// More than the largest MTU, so that a transfer takes several packets.
constexpr std::uint32_t kBytes = 8192;
constexpr Duration kPatience = 5s;

class Loopback {
 public:
  Status open(const std::shared_ptr<verbs::Device>& device);
  Status connect(const verbs::Port& port, const Settings& settings);
  Status transfer(ibv_wr_opcode operation, std::uint32_t bytes);

 private:
  Status await(int completions);

  std::vector<std::uint8_t> buffer_ = std::vector<std::uint8_t>(2 * kBytes);  // source, then target
  verbs::MemoryRegion region_;
  std::unique_ptr<verbs::CompletionQueue> queue_;
  std::array<std::unique_ptr<verbs::QueuePair>, 2> pairs_;
};

Status Loopback::open(const std::shared_ptr<verbs::Device>& device) {
  region_.reset(ibv_reg_mr(device->domain(), buffer_.data(), buffer_.size(),
                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
  if (!region_) return verbs::last_error("ibv_reg_mr");
  auto queue = verbs::CompletionQueue::create(device, 4);
  if (!queue) return queue.error();
  queue_ = std::move(*queue);
  for (auto& pair : pairs_) {
    auto created = verbs::QueuePair::create(device, {.send_cq = queue_->get(),
                                                     .recv_cq = queue_->get(),
                                                     .cap = {1, 1, 1, 1, 0},
                                                     .qp_type = IBV_QPT_RC,
                                                     .sq_sig_all = 1});
    if (!created) return created.error();
    pair = std::move(*created);
  }
  return {};
}

Status Loopback::connect(const verbs::Port& port, const Settings& settings) {
  verbs::RcParameters parameters{};
  parameters.vector = verbs::address_vector(port, 0, port.address, 0);
  parameters.mtu = port.address.mtu;
  parameters.read_depth = 1;
  parameters.ack_timeout = settings.ack_timeout;
  parameters.retry_count = settings.retry_count;
  for (std::size_t end = 0; end < pairs_.size(); ++end) {
    parameters.remote_qpn = pairs_[1 - end]->number();
    if (auto status = pairs_[end]->connect(port, parameters); !status) return status;
  }
  return {};
}

Status Loopback::await(int completions) {
  for (const TimePoint deadline = Clock::now() + kPatience; completions > 0;) {
    ibv_wc completion{};
    const int found = ibv_poll_cq(queue_->get(), 1, &completion);
    if (found < 0) return Error{"ibv_poll_cq failed"};
    if (found == 1 && completion.status != IBV_WC_SUCCESS) {
      return Error{ibv_wc_status_str(completion.status)};
    }
    if (found == 0 && Clock::now() > deadline) {
      return Error{concat("nothing arrived in ", kPatience / 1s, " s")};
    }
    if (found == 0) std::this_thread::sleep_for(100us);
    completions -= found;
  }
  return {};
}

Status Loopback::transfer(ibv_wr_opcode operation, std::uint32_t bytes) {
  std::uint8_t* const source = buffer_.data();
  std::uint8_t* const target = source + kBytes;
  for (std::uint32_t at = 0; at < bytes; ++at) source[at] = 1 + (at + operation) % 251;
  std::fill_n(target, bytes, 0);
  ibv_sge from{reinterpret_cast<std::uintptr_t>(source), bytes, region_->lkey};
  ibv_sge to{reinterpret_cast<std::uintptr_t>(target), bytes, region_->lkey};

  const bool sends = operation == IBV_WR_SEND;
  if (sends) {
    ibv_recv_wr receive{.sg_list = &to, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    const int code = ibv_post_recv(pairs_[1]->get(), &receive, &refused);
    if (auto status = verbs::check(code, "ibv_post_recv"); !status) return status;
  }
  ibv_send_wr request{.sg_list = sends ? &from : &to, .num_sge = 1, .opcode = operation};
  request.wr.rdma = {from.addr, region_->rkey};
  ibv_send_wr* refused = nullptr;
  const int code = ibv_post_send(pairs_[0]->get(), &request, &refused);
  if (auto status = verbs::check(code, "ibv_post_send"); !status) return status;
  if (auto status = await(sends ? 2 : 1); !status) return status;
  if (!std::equal(source, source + bytes, target)) return Error{"the data arrived changed"};
  return {};
}

}  // namespace

Status try_loopback(const std::shared_ptr<verbs::Device>& device, const verbs::Port& port,
                    const Settings& settings) {
  Loopback loopback;
  if (auto status = loopback.open(device); !status) return status;
  if (auto status = loopback.connect(port, settings); !status) return status;
  const std::uint32_t bytes = std::min(kBytes, port.max_message);
  if (auto status = loopback.transfer(IBV_WR_SEND, bytes); !status) return status;
  return loopback.transfer(IBV_WR_RDMA_READ, bytes);
}

}  // namespace ibnem::info
