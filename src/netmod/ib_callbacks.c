/* The application's callbacks never run on the progress thread, and may call MPI as freely as they
 * could without it. MPICH lets go of its lock for attributes' callbacks and for reductions, but not
 * for error handlers, nor to free or cancel a generalized request. */
#include "ib_impl.h"

#define WITHOUT_LOCK(name, type)                                   \
  IB_HOOKED(name);                                                 \
  int name(struct type* object, const char function[], int code) { \
    const bool was_held = MPID_nem_ib_suspend_lock();              \
    const int result = stock_##name(object, function, code);       \
    MPID_nem_ib_resume_lock(was_held);                             \
    return result;                                                 \
  }

WITHOUT_LOCK(MPIR_Err_return_comm, MPIR_Comm)
WITHOUT_LOCK(MPIR_Err_return_win, MPIR_Win)
#if IB_HAS_SESSION_HANDLERS
WITHOUT_LOCK(MPIR_Err_return_group, MPIR_Group)
WITHOUT_LOCK(MPIR_Err_return_session, MPIR_Session)
#endif

/* The attachment has ib_request.c see the request's end, and resume the lock. */
int MPID_nem_ib_generalized;

void MPID_nem_ib_generalized_created(MPIR_Request* request) {
  ++MPID_nem_ib_generalized;
  MPID_Request_create_hook(request);
  *ib_attachment(request) = MPL_malloc(1, MPL_MEM_OTHER);
  MPID_nem_ib_suspend_lock();
}

struct MPID_nem_ib_kept {
  int handle;
  struct MPID_nem_ib_kept* next;
};

struct MPID_nem_ib_kept* MPID_nem_ib_kept;

/* Stands in for the deletion of attributes, and fails. With no memory, the object is leaked. */
int MPID_nem_ib_keep_object(int handle, MPIR_Attribute** attributes) {
  (void)attributes;
  struct MPID_nem_ib_kept* kept = MPL_malloc(sizeof *kept, MPL_MEM_OTHER);
  if (kept != NULL) {
    *kept = (struct MPID_nem_ib_kept){handle, MPID_nem_ib_kept};
    MPID_nem_ib_kept = kept;
  }
  return MPI_ERR_OTHER;
}

void MPID_nem_ib_release_kept_objects(void) {
  while (MPID_nem_ib_kept != NULL) {
    const struct MPID_nem_ib_kept kept = *MPID_nem_ib_kept;
    MPL_free(MPID_nem_ib_kept);
    MPID_nem_ib_kept = kept.next;
    ib_release_kept_object(kept.handle);
  }
}

IB_HOOKED(MPII_finalize_async);

int MPII_finalize_async(void) {
  MPID_nem_ib_stop_progress_thread();
  if (MPID_nem_ib_kept != NULL) {
    ib_retake_mpich(); /* MPICH lets go of it around each callback */
    MPID_nem_ib_release_kept_objects();
    ib_unlock();
  }
  return stock_MPII_finalize_async();
}
