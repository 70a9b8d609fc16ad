// With MLX5_SINGLE_THREADED=1, mlx5's provider replaces each queue's lock by a flag, and aborts
// when it finds that flag set.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

namespace ibnem::sim {

struct OpenDevice;

class Occupancy {
 public:
  // Checks only if the context is single-threaded.
  void enter(ibv_context* context);
  void leave() { occupied_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> occupied_{false};
};

class Occupant {
 public:
  Occupant(ibv_context* context, Occupancy& queue) : queue_(queue) { queue.enter(context); }
  ~Occupant() { queue_.leave(); }
  Occupant(const Occupant&) = delete;
  Occupant& operator=(const Occupant&) = delete;

 private:
  Occupancy& queue_;
};

// If the driver and the environment ask for it, gives the context a data path that checks. Other
// contexts pay nothing.
void obey_single_threaded(OpenDevice& device);

}  // namespace ibnem::sim
