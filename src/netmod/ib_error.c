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

int MPID_nem_ib_report(int error_class, const char* message) {
  fprintf(stderr, "%s\n", message);
  await_reader_of_stderr();
  return MPID_nem_ib_error(error_class, "see the line above that begins with ibnem:");
}
