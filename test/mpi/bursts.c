/* Small messages from rank 0 to rank 1, which share packets or must not. */
#include "common.h"

static void connect_ranks(void) {
  for (int i = 0; i < 2; ++i) {
    (rank == i ? send_checked : receive_checked)(8, 1 - rank, 0, MPI_COMM_WORLD);
  }
}

/* Other protocols cut into the burst, and nothing may overtake. */
static void order(void) {
  enum { kMessages = 20000 };
  uint64_t state = 1;
  connect_ranks();
  for (int i = 0; i < kMessages; ++i) {
    const int limit = i % 500 == 0 ? 40000 : i % 50 == 0 ? 9000 : 100;
    const int bytes = (int)(next_random(&state) % limit);
    (rank == 0 ? send_checked : receive_checked)(bytes, 1 - rank, i, MPI_COMM_WORLD);
  }
}

/* The receives are posted first, and each is awkward in another way. */
static void receives(void) {
  enum { kMessages = 120, kKinds = 4, kInts = 6 }; /* MPICH remembers only 128 error codes */
  static int in[kMessages][2 * kInts];
  MPI_Request requests[kMessages];
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_vector(kInts, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  for (int i = 0; i < kMessages && rank == 1; ++i) {
    const int counts[kKinds] = {kInts, kInts, 1, 2};
    MPI_Irecv(in[i], counts[i % kKinds], i % kKinds == 2 ? spaced : MPI_INT,
              i % 3 == 0 ? MPI_ANY_SOURCE : 0, i + 1, MPI_COMM_WORLD, &requests[i]);
    if (i % kKinds == 0) MPI_Request_free(&requests[i]);
  }
  connect_ranks();
  for (int i = 0; i < kMessages && rank == 0; ++i) {
    MPI_Send((int[kInts]){i, 1, 2, 3, 4, 5}, kInts, MPI_INT, 1, i + 1, MPI_COMM_WORLD);
  }
  for (int i = kMessages - 1; i >= 0 && rank == 1; --i) {
    const int kind = i % kKinds;
    const int result = MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK(error_class(result) == (kind == 3 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
    CHECK(in[i][0] == i && in[i][2] == (kind == 3 ? 0 : kind == 2 ? 1 : 2));
  }
  MPI_Type_free(&spaced);
}

/* Every other message of a burst is taken back. */
static void cancels(void) {
  enum { kMessages = 200 };
  int values[kMessages];
  MPI_Request requests[kMessages];
  connect_ranks();
  for (int i = 0; i < kMessages && rank == 0; ++i) {
    values[i] = i;
    MPI_Isend(&values[i], 1, MPI_INT, 1, 1, MPI_COMM_WORLD, &requests[i]);
  }
  for (int i = 0; i < kMessages && rank == 0; ++i) {
    MPI_Status status;
    int cancelled = 0;
    if (i % 2 == 0) MPI_Cancel(&requests[i]);
    MPI_Wait(&requests[i], &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled == (i % 2 == 0));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 1; i < kMessages && rank == 1; i += 2) {
    MPI_Recv(values, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(values[0] == i);
  }
}

/* The burst's last packet is not full, and its sender makes no call until it has arrived. */
static void tail(void) {
  double woke = 0;
  connect_ranks();
  for (int i = 0; i < 500; ++i) {
    (rank == 0 ? send_checked : receive_checked)(8, 1 - rank, i, MPI_COMM_WORLD);
  }
  if (rank == 0) pause_for(1);
  const double arrived = woke = now();
  MPI_Bcast(&woke, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  CHECK(rank == 0 || arrived < woke);
}

static void lone(void) {
  for (int i = 0; i < 1000; ++i) connect_ranks();
  for (int i = 0; i < 50; ++i) {
    if (rank == 0) pause_for(0.001);
    (rank == 0 ? send_checked : receive_checked)(8, 1 - rank, i, MPI_COMM_WORLD);
  }
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"order", order}, {"receives", receives}, {"cancels", cancels},
                                {"tail", tail},   {"lone", lone},         {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
