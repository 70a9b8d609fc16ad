/* Frees a plain request without ch3's hooks, which would find nothing to do. The linker sends
 * MPICH's calls of them through here (--wrap, in Makefile.mk). */
#include "ib_impl.h"

__typeof__(MPID_Request_free_hook) __real_MPID_Request_free_hook, __wrap_MPID_Request_free_hook;
__typeof__(MPID_Request_destroy_hook) __real_MPID_Request_destroy_hook,
    __wrap_MPID_Request_destroy_hook;

void __wrap_MPID_Request_free_hook(MPIR_Request* request) {
  if (likely(request->dev.request_completed_cb == NULL)) {
    MPIDI_CH3_Progress_signal_completion();
  } else {
    __real_MPID_Request_free_hook(request);
  }
}

void __wrap_MPID_Request_destroy_hook(MPIR_Request* request) {
  const uintptr_t owned = (uintptr_t)request->dev.datatype_ptr |
                          (uintptr_t)request->dev.ext_hdr_ptr |
                          (uintptr_t)request->dev.flattened_type;
  if (unlikely(owned != 0 || MPIDI_Request_get_srbuf_flag(request))) {
    if (request->kind == MPIR_REQUEST_KIND__PART_SEND) MPID_nem_ib_release_tags(request);
    __real_MPID_Request_destroy_hook(request);
  }
}
