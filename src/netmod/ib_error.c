/* How the glue's errors reach MPICH and the user. */
#include "ib_impl.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

int MPID_nem_ib_deferred_error = MPI_SUCCESS;

void MPID_nem_ib_defer_error(int mpi_errno) {
  if (MPID_nem_ib_deferred_error == MPI_SUCCESS) MPID_nem_ib_deferred_error = mpi_errno;
}

int MPID_nem_ib_error(int error_class, const char* text) {
  return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, error_class,
                              "**fail", "**fail %s", text);
}

int MPID_nem_ib_peer_error(const MPIDI_VC_t* lost) {
  return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__,
                              MPIX_ERR_PROC_FAILED, "**comm_fail", "**comm_fail %d", lost->pg_rank);
}

/* MPICH has no words for the class of a lost peer. These are as long as what it says instead. */
static void name_class(int code, char* text) {
  static const char wrong[] = "Unknown error class";
  static const char right[] = "Peer process failed";
  char* at = MPIR_ERR_GET_CLASS(code) == MPIX_ERR_PROC_FAILED ? strstr(text, wrong) : NULL;
  if (at != NULL) memcpy(at, right, sizeof right - 1);
}

/* An abort may follow, and Hydra drops what it has not read from the pipe by then. */
static void await_reader_of_stderr(void) {
  struct stat file;
  int unread = 0;
  if (fstat(STDERR_FILENO, &file) != 0 || !S_ISFIFO(file.st_mode)) return;
  for (int left = 500; left > 0 && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0;
       --left) {
    usleep(1000);
  }
}

IB_HOOKED(MPIR_Err_get_string);
IB_HOOKED(MPID_Abort);

void MPIR_Err_get_string(int code, char* text, int size, MPIR_Err_get_class_string_func_t unused) {
  stock_MPIR_Err_get_string(code, text, size, unused);
  if (size > 0) name_class(code, text);
}

int MPID_Abort(MPIR_Comm* comm, int mpi_errno, int exit_code, const char* text) {
  char* mended = text != NULL ? MPL_strdup(text) : NULL;
  if (mended != NULL) name_class(exit_code, mended);
  await_reader_of_stderr();
  const int result = stock_MPID_Abort(comm, mpi_errno, exit_code, mended != NULL ? mended : text);
  MPL_free(mended);
  return result;
}

int MPID_nem_ib_report(int error_class, const char* message) {
  fprintf(stderr, "%s\n", message);
  await_reader_of_stderr();
  return MPID_nem_ib_error(error_class, "see the line above that begins with ibnem:");
}
