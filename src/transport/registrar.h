#pragma once

#include "hca/hca_set.h"
#include "memory/registration_cache.h"
#include "stream/bound_stream.h"

struct ibnem_registration {
  std::shared_ptr<ibnem::memory::Registration> memory;
};

namespace ibnem::transport {

// Registers the application's buffers for RDMA, through the cache, and only with the adapters that
// their stream uses.
class Registrar {
 public:
  Registrar(hca::HcaSet& hcas, const Settings& settings);

  // Null if the buffer cannot be registered.
  std::unique_ptr<ibnem_registration> register_source(const stream::BoundStream& stream,
                                                      const void* buffer, std::size_t bytes,
                                                      ibnem_remote_buffer& remote)
      REQUIRES(calling_thread);
  // Null if the message has to be copied.
  std::unique_ptr<stream::Get> prepare_get(const stream::BoundStream& stream, ibnem_op& op,
                                           const ibnem_remote_buffer& remote, void* buffer,
                                           std::size_t bytes) REQUIRES(calling_thread);

  // "on, up to 1 GiB", or "off, because ...".
  [[nodiscard]] const std::string& cache_state() const { return cache_state_; }
  // Any thread may call it.
  void add_counts(Counters& sum);

 private:
  std::shared_ptr<memory::Registration> acquire(unsigned adapters, const void* buffer,
                                                std::size_t bytes,
                                                memory::RegistrationCache::Use use)
      REQUIRES(calling_thread);

  hca::HcaSet& hcas_;
  Counters counters_{};  // each is accessed atomically
  std::string cache_state_;
  verbs::Devices devices_ GUARDED_BY(calling_thread);
  unsigned generation_ GUARDED_BY(calling_thread) = 0;
  std::optional<memory::RegistrationCache> cache_ GUARDED_BY(calling_thread);
};

}  // namespace ibnem::transport
