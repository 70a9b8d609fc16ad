#pragma once

#include "hca/hca_set.h"
#include "memory/registration_cache.h"
#include "stream/bound_stream.h"

struct ibnem_registration {
  std::shared_ptr<ibnem::memory::Registration> memory;
  ibnem::verbs::PinBudget::Charge charge;  // of a window
};

namespace ibnem::transport {

// Registers the application's memory for RDMA, and only with the adapters that its stream uses.
// Buffers go through the cache. Windows do not, so that nothing cached is remotely writable.
class Registrar {
 public:
  Registrar(hca::HcaSet& hcas, const Settings& settings, int ranks_on_node);

  // Null if the buffer cannot be registered.
  std::unique_ptr<ibnem_registration> register_source(const stream::BoundStream& stream,
                                                      const void* buffer, std::size_t bytes,
                                                      ibnem_remote_buffer& remote)
      REQUIRES(calling_thread);
  // Null if the message has to be copied.
  std::unique_ptr<stream::Transfer> prepare_get(const stream::BoundStream& stream, ibnem_op& op,
                                                const ibnem_remote_buffer& remote, void* buffer,
                                                std::size_t bytes) REQUIRES(calling_thread);
  std::unique_ptr<stream::Transfer> prepare_transfer(const stream::BoundStream& stream,
                                                     ibnem_op& op, ibnem_direction direction,
                                                     const ibnem_remote_buffer& remote,
                                                     std::span<const ibnem_block> blocks)
      REQUIRES(calling_thread);
  void expose(const stream::BoundStream& stream, ibnem_registration*& window,
              ibnem_remote_buffer& remote) REQUIRES(calling_thread);
  void count_copied(std::size_t bytes) { count_atomically(counters_.rma_copied_bytes, bytes); }

  // "on, up to 1 GiB", or "off, because ...".
  [[nodiscard]] const std::string& cache_state() const { return cache_state_; }
  // Any thread may call it.
  void add_counts(Counters& sum);

 private:
  std::shared_ptr<memory::Registration> acquire(unsigned adapters, const void* buffer,
                                                std::size_t bytes,
                                                memory::RegistrationCache::Use use)
      REQUIRES(calling_thread);
  void refresh_devices() REQUIRES(calling_thread);
  void add_rkeys(const memory::Registration& registration, unsigned adapters,
                 ibnem_remote_buffer& remote) const REQUIRES(calling_thread);
  void add_mrs(stream::Transfer& transfer) const REQUIRES(calling_thread);

  hca::HcaSet& hcas_;
  const std::uint64_t eager_threshold_;
  const std::uint64_t window_limit_;
  verbs::PinBudget windows_;
  Counters counters_{};  // each is accessed atomically
  std::string cache_state_;
  verbs::Devices devices_ GUARDED_BY(calling_thread);
  unsigned generation_ GUARDED_BY(calling_thread) = 0;
  std::optional<memory::RegistrationCache> cache_ GUARDED_BY(calling_thread);
};

}  // namespace ibnem::transport
