#pragma once

#include <atomic>
#include <span>
#include <string>

#include "hca/memory_plan.h"
#include "hca/qp_source.h"
#include "hca/srq.h"
#include "support/id_table.h"
#include "support/system.h"
#include "verbs/completion_queue.h"

namespace ibnem::hca {

// One adapter: its device, CQ, SRQ, receive buffers and the queue pairs that use them.
class Hca {
 public:
  enum class State {
    kStandby,  // no QP has been wanted on it, so it has no queues and holds no buffers
    kOpen,
    kFailed,  // until it is repaired
  };
  // Some kernels never say that a QP has taken its last receive.
  static constexpr Duration kLongestFlush = 200ms;
  struct Retired {
    RcQp* qp;
    TimePoint destroy_by;  // whether or not it has flushed
  };

  Hca(unsigned index, std::shared_ptr<verbs::Device> device, const Settings& settings,
      const MemoryPlan& plan, DataMutex& mutex, const EventFd& service);

  [[nodiscard]] unsigned index() const { return index_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has_srq() const { return has_srq_; }
  // Whether a verb or an event has shown that the CQ or the SRQ must be made anew.
  [[nodiscard]] bool queues_failed() const { return queues_failed_; }
  void fail_queues() { queues_failed_ = true; }

  // The data path. While the queues are out of use, it finds nothing and posts nothing.
  [[nodiscard]] bool polling() const REQUIRES(data_lock) { return polled_ != nullptr; }
  [[nodiscard]] bool srq_needs_arming() const REQUIRES(data_lock) {
    return has_srq_ && polling() && !srq.limit_armed && !srq.below_limit();
  }
  // Returns how many completions it has written.
  int poll(std::span<ibv_wc> completions) REQUIRES(data_lock) {
    if (polled_ == nullptr) return 0;
    const int count = ibv_poll_cq(polled_, completions.size(), completions.data());
    if (count >= 0) return count;
    fail_queues();
    return 0;
  }
  // Asks for an event at the next completion. Poll afterwards.
  void arm_cq() REQUIRES(data_lock);
  void arm_cq_for_solicited() REQUIRES(data_lock);
  void on_cq_event() REQUIRES(data_lock) { armed_for_all_ = false; }
  void refill() REQUIRES(data_lock);
  // Null if the completion is of an RC QP.
  [[nodiscard]] SegmentQp* segment_qp_of(const ibv_wc& completion) const REQUIRES(data_lock) {
    for (const auto& qp : segment_qps) {
      if (qp->reported(completion)) return qp.get();
    }
    return nullptr;
  }
  [[nodiscard]] std::uint32_t cq_size() const { return cq_size_; }

  // Null from a fatal error until the adapter is back.
  [[nodiscard]] const std::shared_ptr<verbs::Device>& device() const REQUIRES(control_lock) {
    return device_;
  }
  void replace_device(std::shared_ptr<verbs::Device> device) REQUIRES(control_lock);

  // Null while the queues are closed.
  [[nodiscard]] const verbs::CompletionQueue* cq() const REQUIRES(control_lock) {
    return cq_.get();
  }
  [[nodiscard]] State state() const REQUIRES(control_lock) { return state_; }
  // The receive pool must be registered with the device.
  Status open_queues() REQUIRES(control_lock) EXCLUDES(data_lock);
  // Stops all polling and all new QPs, so that the old ones can be retired.
  void suspend() REQUIRES(control_lock) EXCLUDES(data_lock);
  // Every QP must be destroyed first.
  void close_queues() REQUIRES(control_lock) EXCLUDES(data_lock);
  void stand_by() REQUIRES(control_lock);

  // The limit event is one-shot, and an empty SRQ never raises it: refill first.
  Status arm_srq_limit() REQUIRES(control_lock) EXCLUDES(data_lock);

  Result<RcQp*> create_qp(Purpose purpose) REQUIRES(control_lock) EXCLUDES(data_lock);
  void retire(RcQp& qp, bool was_connected) REQUIRES(control_lock) EXCLUDES(data_lock);
  std::vector<Retired> retired GUARDED_BY(control_lock);
  Result<SegmentQp*> segment_qp(const verbs::Port& port) REQUIRES(control_lock) EXCLUDES(data_lock);
  // For a port that has changed. Its streams find out when they next send.
  void fail_segment_qp(std::uint8_t port_number) EXCLUDES(data_lock);

 private:
  Result<SegmentQp::Verbs> create_segment_verbs(const verbs::Port& port, std::uint32_t depth)
      REQUIRES(control_lock) EXCLUDES(data_lock);

  const unsigned index_;
  const std::string name_;
  const bool has_srq_;
  const std::uint32_t send_depth_;
  DataMutex& mutex_;
  const EventFd& service_;  // of the thread that sleeps on its CQ
  std::atomic<bool> queues_failed_ = false;

  // In the order of creation, so that they are destroyed as the verbs require.
  std::shared_ptr<verbs::Device> device_ GUARDED_BY(control_lock);
  flow::CqBudget budget_ GUARDED_BY(data_lock);
  ibv_cq* polled_ GUARDED_BY(data_lock) = nullptr;
  bool armed_for_all_ GUARDED_BY(data_lock) = false;

 public:
  Srq srq GUARDED_BY(data_lock);
  std::uint32_t posted_peak GUARDED_BY(data_lock) = 0;
  std::uint32_t level_peak GUARDED_BY(data_lock) = 0;

 private:
  const std::uint32_t cq_size_;
  std::unique_ptr<verbs::CompletionQueue> cq_ GUARDED_BY(control_lock);
  verbs::SrqHandle srq_handle_ GUARDED_BY(control_lock);
  State state_ GUARDED_BY(control_lock) = State::kStandby;

 public:
  IdTable<RcQp> qps GUARDED_BY(data_lock);
  // One for each port that has had segments. Only a holder of the control lock adds one.
  std::vector<std::unique_ptr<SegmentQp>> segment_qps GUARDED_BY(data_lock);
};

}  // namespace ibnem::hca
