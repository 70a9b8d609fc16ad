/* Partitioned communication, from rank 0 to the last rank, which may be rank 0 itself. */
#include "common.h"

#define WORLD MPI_COMM_WORLD

static int sends;
static int receives;

static void wait_until_arrived(MPI_Request request, int partition) {
  for (int arrived = 0; !arrived;) MPI_Parrived(request, partition, &arrived);
}

/* Each partition is readied only once the receiver has seen the one before, last to first. */
static void one_at_a_time(int bytes) {
  enum { kPartitions = 5 };
  char* out = filled((size_t)kPartitions * bytes, 0);
  char* in = filled((size_t)kPartitions * bytes, 0);
  MPI_Request send = MPI_REQUEST_NULL;
  MPI_Request receive = MPI_REQUEST_NULL;
  if (sends)
    MPI_Psend_init(out, kPartitions, bytes, MPI_BYTE, ranks - 1, 3, WORLD, MPI_INFO_NULL, &send);
  if (receives)
    MPI_Precv_init(in, kPartitions, bytes, MPI_BYTE, 0, 3, WORLD, MPI_INFO_NULL, &receive);
  for (int round = 1; round <= 3; ++round) {
    if (sends) MPI_Start(&send);
    if (receives) MPI_Start(&receive);
    for (int partition = kPartitions - 1; partition >= 0; --partition) {
      int early = 0;
      if (receives) MPI_Parrived(receive, partition, &early);
      CHECK(!early);
      MPI_Barrier(WORLD);
      fill(out + partition * bytes, bytes, round * 10 + partition);
      if (sends) MPI_Pready(partition, send);
      if (receives) wait_until_arrived(receive, partition);
      CHECK(!receives || matches(in + partition * bytes, bytes, round * 10 + partition));
    }
    MPI_Status status;
    int count = 0;
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Wait(&receive, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(!receives ||
          (status.MPI_SOURCE == 0 && status.MPI_TAG == 3 && count == kPartitions * bytes));
  }
  if (sends) MPI_Request_free(&send);
  if (receives) MPI_Request_free(&receive);
  free(out);
  free(in);
}

/* Sends integers, and receives them into every other one, in elements of three. Returns the class
 * of the receive's error. */
static int reshape(int partitions, int count, int receive_partitions, int receive_count) {
  const int sent = partitions * count;
  const int room = receive_partitions * receive_count * 3;
  int* out = malloc((sent + 1) * sizeof *out);
  int* in = calloc(2 * room + 2, sizeof *in);
  MPI_Datatype spaced;
  MPI_Datatype element;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_contiguous(3, spaced, &element);
  MPI_Type_commit(&element);
  MPI_Request send = MPI_REQUEST_NULL;
  MPI_Request receive = MPI_REQUEST_NULL;
  if (receives) {
    MPI_Precv_init(in, receive_partitions, receive_count, element, 0, 0, WORLD, MPI_INFO_NULL,
                   &receive);
    MPI_Start(&receive);
  }
  MPI_Type_free(&element);
  MPI_Type_free(&spaced);
  if (sends) {
    for (int i = 0; i < sent; ++i) out[i] = i + 1;
    MPI_Psend_init(out, partitions, count, MPI_INT, ranks - 1, 0, WORLD, MPI_INFO_NULL, &send);
    MPI_Start(&send);
    MPI_Pready_range(partitions / 2, partitions - 1, send);
    for (int i = partitions / 2 - 1; i >= 0; --i) MPI_Pready_list(1, &i, send);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Request_free(&send);
  }
  int error = MPI_SUCCESS;
  if (receives) {
    wait_until_arrived(receive, 0);
    CHECK(room == 0 || in[0] == 1);
    error = MPI_Wait(&receive, MPI_STATUS_IGNORE);
    for (int i = 0; i <= room; ++i) {
      CHECK(in[2 * i] == (i < sent && i < room ? i + 1 : 0) && in[2 * i + 1] == 0);
    }
    MPI_Request_free(&receive);
  }
  free(out);
  free(in);
  return error_class(error);
}

/* Requests of one tag match in the order of their creation, and never an ordinary message. */
static void matching(void) {
  int out[3] = {10, 11, 12};
  int in[3] = {0};
  MPI_Request plain = MPI_REQUEST_NULL;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  if (receives) MPI_Irecv(&in[2], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &plain);
  if (sends) {
    for (int i = 0; i < 2; ++i) {
      MPI_Psend_init(&out[i], 1, 1, MPI_INT, ranks - 1, 5, WORLD, MPI_INFO_NULL, &requests[i]);
      MPI_Start(&requests[i]);
      MPI_Pready(0, requests[i]);
    }
    MPI_Send(&out[2], 1, MPI_INT, ranks - 1, 5, WORLD);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < 2; ++i) MPI_Request_free(&requests[i]);
  }
  if (!receives) return;
  for (int i = 0; i < 2; ++i) {
    MPI_Precv_init(&in[i], 1, 1, MPI_INT, 0, 5, WORLD, MPI_INFO_NULL, &requests[i]);
  }
  for (int i = 1; i >= 0; --i) {
    MPI_Start(&requests[i]);
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[i]);
  }
  MPI_Wait(&plain, MPI_STATUS_IGNORE);
  CHECK(memcmp(in, out, sizeof in) == 0);
}

/* A round ends only once its receiver has begun it, so rounds cannot pile up there. */
static void no_running_ahead(void) {
  int out = 7;
  int in = 0;
  int done = 0;
  MPI_Request send = MPI_REQUEST_NULL;
  MPI_Request receive = MPI_REQUEST_NULL;
  if (sends) {
    MPI_Psend_init(&out, 1, 1, MPI_INT, ranks - 1, 6, WORLD, MPI_INFO_NULL, &send);
    MPI_Start(&send);
    MPI_Pready(0, send);
  }
  MPI_Barrier(WORLD);
  if (sends) MPI_Test(&send, &done, MPI_STATUS_IGNORE);
  CHECK(!done);
  MPI_Barrier(WORLD);
  if (receives) {
    MPI_Precv_init(&in, 1, 1, MPI_INT, 0, 6, WORLD, MPI_INFO_NULL, &receive);
    MPI_Start(&receive);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    MPI_Request_free(&receive);
    CHECK(in == out);
  }
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  if (sends) MPI_Request_free(&send);
}

static void nobody_and_misuse(void) {
  int value = 0;
  int outside = 1;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Psend_init(&value, 1, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Precv_init(&value, 1, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &requests[1]);
  MPI_Startall(2, requests);
  CHECK(MPI_Pready_list(1, &outside, requests[0]) != MPI_SUCCESS);
  MPI_Pready(0, requests[0]);
  wait_until_arrived(requests[1], 0);
  CHECK(MPI_Waitall(2, requests, statuses) == MPI_SUCCESS &&
        statuses[1].MPI_SOURCE == MPI_PROC_NULL);
  for (int i = 0; i < 2; ++i) MPI_Request_free(&requests[i]);
  CHECK(error_class(MPI_Precv_init(&value, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL,
                                   &requests[0])) == MPI_ERR_RANK);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  sends = rank == 0;
  receives = rank == ranks - 1;
  one_at_a_time(24);
  one_at_a_time(300000);
  CHECK(reshape(4, 3000, 2, 2000) == MPI_SUCCESS);
  CHECK(reshape(6, 5000, 5, 2000) == MPI_SUCCESS);   /* a partition ends inside an element */
  CHECK(reshape(30001, 3, 19, 1579) == MPI_SUCCESS); /* partitions share messages */
  CHECK(reshape(3, 0, 2, 0) == MPI_SUCCESS);
  CHECK(reshape(2, 4, 2, 2) == MPI_SUCCESS); /* a shorter message */
  CHECK(reshape(4, 6, 2, 2) == (receives ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
  if (ranks > 1) matching(); /* ch3 does not buffer what a rank sends to itself */
  no_running_ahead();
  nobody_and_misuse();
  return MPI_Finalize();
}
