/* Frees a plain request without ch3's hooks, which would find nothing to do. */
#include "ib_impl.h"

IB_HOOKED(MPID_Request_free_hook);
IB_HOOKED(MPID_Request_destroy_hook);

void MPID_Request_free_hook(MPIR_Request* request) {
  if (unlikely(ib_needs_free_hook(request))) {
    stock_MPID_Request_free_hook(request);
  } else {
    MPIDI_CH3_Progress_signal_completion();
  }
}

void MPID_Request_destroy_hook(MPIR_Request* request) {
  if (likely(!ib_needs_destroy_hook(request))) return;
  if (ib_is_partitioned(request)) MPID_nem_ib_release_partitioned(request);
  stock_MPID_Request_destroy_hook(request);
}
