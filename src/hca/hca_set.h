#pragma once

#include "hca/hca.h"
#include "hca/send_pool.h"

namespace ibnem::hca {

// A process's adapters, and the pinned memory that is spread over them.
class HcaSet final : public QpSource {
 public:
  // `services` wake the adapters' threads.
  HcaSet(verbs::Devices devices, const Settings& settings, const MemoryPlan& plan,
         unsigned rank_on_node, int ranks_on_node, DataMutex& mutex, SendPool& send_pool,
         const std::vector<EventFd>& services);

  [[nodiscard]] auto begin() const { return hcas_.begin(); }
  [[nodiscard]] auto end() const { return hcas_.end(); }
  [[nodiscard]] std::size_t size() const { return hcas_.size(); }
  Hca& operator[](unsigned index) const { return *hcas_[index]; }
  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }

  Result<RcQp*> create_qp(unsigned adapter, Purpose purpose) override REQUIRES(control_lock);
  void retire(RcQp& qp, bool was_connected) override REQUIRES(control_lock);
  Result<SegmentQp*> segment_qp(const verbs::Port& port) override REQUIRES(control_lock);
  [[nodiscard]] wire::Terms terms(const verbs::Port& port) const override REQUIRES(control_lock);

  // Registers the pools with an adapter in standby, and makes its CQ and SRQ. Its first QP does so.
  Status open(Hca& hca) REQUIRES(control_lock) EXCLUDES(data_lock);
  // For an adapter whose queues are closed. With null, lets go of all that holds the old device.
  void replace_device(Hca& hca, std::shared_ptr<verbs::Device> device) REQUIRES(control_lock)
      EXCLUDES(data_lock);
  // Updates `copy` if an adapter has failed or come back since, and returns whether it did.
  bool refresh_devices(verbs::Devices& copy, unsigned& generation) EXCLUDES(data_lock);

  // Adds one slab.
  Status grow_send_pool() REQUIRES(control_lock) EXCLUDES(data_lock);
  // Posts the deficit, from new slabs if need be, and arms the limit.
  Status fill_srq(Hca& hca) REQUIRES(control_lock) EXCLUDES(data_lock);
  [[nodiscard]] bool srq_wants_growth(const Hca& hca) const REQUIRES(data_lock);
  // Lowers the fill levels of quiet SRQs, and gives back the slabs that have been idle since the
  // last call.
  void sweep_pools(TimePoint now) REQUIRES(control_lock) EXCLUDES(data_lock);
  [[nodiscard]] bool could_shrink() const REQUIRES(data_lock);
  [[nodiscard]] std::uint64_t pinned_bytes() const REQUIRES(data_lock);
  [[nodiscard]] std::uint64_t pinned_bytes_peak() const REQUIRES(data_lock) { return peak_; }

 private:
  Status register_pools(Hca& hca) REQUIRES(control_lock) EXCLUDES(data_lock);
  Status grow_receive_pool(Hca& hca) REQUIRES(control_lock) EXCLUDES(data_lock);

  const MemoryPlan plan_;
  const verbs::Device::Tuning tuning_;
  DataMutex& mutex_;
  SendPool& send_pool_ GUARDED_BY(data_lock);
  std::vector<std::unique_ptr<Hca>> hcas_;
  verbs::Devices devices_ GUARDED_BY(data_lock);  // for the calling thread to copy
  std::atomic<unsigned> generation_ = 1;
  std::uint64_t peak_ GUARDED_BY(data_lock) = 0;
};

}  // namespace ibnem::hca
