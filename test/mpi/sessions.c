/* usage: sessions COUNT [held]
 * Sessions that follow one another, each with traffic that MPI_T must show. With "held", MPI_T
 * stays open across them. */
#include "counters.h"

static unsigned long long packets_sent(void) {
  int provided = 0;
  MPI_T_pvar_session session;
  CHECK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS);
  CHECK(MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
  const unsigned long long count = read_counter(
      session, open_counter(session, "nemesis_ib_packets_sent", MPI_T_PVAR_CLASS_COUNTER));
  MPI_T_pvar_session_free(&session);
  return count;
}

static MPI_Comm join_world(MPI_Session session) {
  MPI_Group group;
  MPI_Comm comm;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  CHECK(MPI_Comm_create_from_group(group, "ring", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm) ==
        MPI_SUCCESS);
  MPI_Group_free(&group);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  return comm;
}

int main(int argc, char** argv) {
  const int held = argc > 2;
  unsigned long long before = 0;
  for (int round = 0; round < strtol(argv[1], NULL, 10); ++round) {
    MPI_Session session;
    CHECK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session) == MPI_SUCCESS);
    MPI_Comm comm = join_world(session);
    for (int bytes = 10; bytes <= 1000000; bytes *= 10) {
      if (rank == 0) send_checked(bytes, 1, round, comm);
      receive_checked(bytes, (rank + ranks - 1) % ranks, round, comm);
      if (rank != 0) send_checked(bytes, (rank + 1) % ranks, round, comm);
    }
    const unsigned long long sent = packets_sent();
    CHECK(sent >= before + 6);
    if (held) before = sent;
    MPI_Comm_free(&comm);
    if (!held) MPI_T_finalize();
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS);
  }
  return 0;
}
