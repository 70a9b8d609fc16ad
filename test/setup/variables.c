/* Settings and counters through MPI_T. Needs CREDITS=48 and PINNED_MAX=2M. */
#include "mpi/counters.h"

static MPI_T_cvar_handle read_setting(const char* name, void* value) {
  int index = 0;
  int count = 0;
  MPI_T_cvar_handle handle;
  CHECK(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS);
  CHECK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) == MPI_SUCCESS);
  CHECK(MPI_T_cvar_read(handle, value) == MPI_SUCCESS);
  return handle;
}

int main(void) {
  enum { kBytes = 100000 };
  int provided = 0;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  start(MPI_THREAD_SINGLE);

  int number = 0;
  char text[64];
  MPI_T_cvar_handle credits = read_setting("MPIR_CVAR_NEMESIS_IB_CREDITS", &number);
  CHECK(number == 48);
  CHECK(MPI_T_cvar_write(credits, &number) == MPI_T_ERR_CVAR_SET_NEVER);
  read_setting("MPIR_CVAR_NEMESIS_IB_PINNED_MAX", text);
  CHECK(strcmp(text, "2 MiB") == 0);

  MPI_T_pvar_session session;
  MPI_T_pvar_session_create(&session);
  MPI_T_pvar_handle read = open_counter(session, "nemesis_ib_rdma_bytes", MPI_T_PVAR_CLASS_COUNTER);
  MPI_T_pvar_handle pinned =
      open_counter(session, "nemesis_ib_pinned_bytes", MPI_T_PVAR_CLASS_LEVEL);
  CHECK(read_counter(session, read) == 0);
  CHECK(read_counter(session, pinned) > 0 && read_counter(session, pinned) <= 2 << 20);
  for (int round = 0; round < 2; ++round) {
    CHECK(read_counter(session, read) == (unsigned long long)round * kBytes);
    for (int sender = 0; sender < 2; ++sender) {
      (rank == sender ? send_checked : receive_checked)(kBytes, 1 - rank, 0, MPI_COMM_WORLD);
    }
  }
  MPI_Finalize();
  CHECK(read_counter(session, read) == 2 * kBytes);
  return MPI_T_finalize();
}
