/* A blocking receive may wait with no request, if it finds none in use. In each case here
 * rank 0's messages are on their way before rank 1 asks, and the first may not be the one wanted.
 */
#include "common.h"

#define WORLD MPI_COMM_WORLD

enum { kFirst = 1, kSecond, kRounds = 70 };

static MPI_Comm other_world;
static MPI_Datatype derived;

static void send_value(int value, MPI_Datatype type, int tag, MPI_Comm comm) {
  MPI_Send(&value, 1, type, 1, tag, comm);
}

/* The tag of each message is also its value. */
static void expect(int value, int tag, MPI_Comm comm) {
  int room[2] = {0, -1};
  int count = 0;
  int cancelled = 1;
  MPI_Status status;
  memset(&status, 0xff, sizeof status);
  CHECK(MPI_Recv(room, 2, MPI_INT, 0, tag, comm, &status) == MPI_SUCCESS);
  MPI_Get_count(&status, MPI_INT, &count);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(room[0] == value && room[1] == -1 && count == 1 && !cancelled);
  CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == value);
}

static void send_two(MPI_Datatype first_type, MPI_Comm first_comm) {
  send_value(kFirst, first_type, kFirst, first_comm);
  send_value(kSecond, MPI_INT, kSecond, WORLD);
}

static void in_order(MPI_Datatype first_type) {
  if (rank == 0) send_two(first_type, WORLD);
  for (int value = kFirst; rank == 1 && value <= kSecond; ++value)
    expect(value, MPI_ANY_TAG, WORLD);
}

static void both_small(void) {
  in_order(MPI_INT);
}

static void first_derived(void) {
  in_order(derived);
}

static void first_through_ch3(void) {
  const int first = kFirst;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) {
    MPI_Issend(&first, 1, MPI_INT, 1, kFirst, WORLD, &request);
    send_value(kSecond, MPI_INT, kSecond, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else {
    expect(kFirst, MPI_ANY_TAG, WORLD);
    expect(kSecond, MPI_ANY_TAG, WORLD);
  }
}

static void other_tag_first(void) {
  if (rank == 0) send_two(MPI_INT, WORLD);
  for (int value = kSecond; rank == 1 && value >= kFirst; --value) expect(value, value, WORLD);
}

static void other_communicator_first(void) {
  if (rank == 0) send_two(MPI_INT, other_world);
  if (rank == 1) expect(kSecond, MPI_ANY_TAG, WORLD);
  if (rank == 1) expect(kFirst, MPI_ANY_TAG, other_world);
}

/* Both messages have one tag, so either receive could take either. */
static void behind_receive(int source, int tag) {
  if (rank == 0) {
    send_value(kFirst, MPI_INT, kSecond, WORLD);
    send_value(kSecond, MPI_INT, kSecond, WORLD);
    return;
  }
  int value = 0;
  MPI_Request request;
  MPI_Irecv(&value, 1, MPI_INT, source, tag, WORLD, &request);
  expect(kSecond, tag, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(value == kFirst);
}

static void earlier_receive_posted(void) {
  behind_receive(0, kSecond);
  behind_receive(MPI_ANY_SOURCE, kSecond);
  behind_receive(MPI_ANY_SOURCE, MPI_ANY_TAG);
}

static void unrelated_receive_posted(void) {
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, other_world, &request);
  other_tag_first();
  both_small();
  MPI_Send(NULL, 0, MPI_INT, 1 - rank, 0, other_world);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void first_too_long(void) {
  if (rank == 0) {
    send_two(MPI_INT, WORLD);
    return;
  }
  char room[4] = {9, 9, 9, 9};
  const int code = MPI_Recv(room, 2, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
  CHECK(error_class(code) == MPI_ERR_TRUNCATE && room[2] == 9 && room[3] == 9);
  expect(kSecond, MPI_ANY_TAG, WORLD);
}

int main(void) {
  void (*const cases[])(void) = {both_small,
                                 first_derived,
                                 first_through_ch3,
                                 other_tag_first,
                                 first_too_long,
                                 other_communicator_first,
                                 earlier_receive_posted,
                                 unrelated_receive_posted};
  start(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_dup(WORLD, &other_world);
  MPI_Type_contiguous(1, MPI_INT, &derived);
  MPI_Type_commit(&derived);
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
      (rank == 1 ? send_checked : receive_checked)(round, 1 - rank, 0, WORLD);
      if (rank == 1 && round % 2 == 0) pause_for(0.001);
      cases[i]();
    }
  }
  MPI_Type_free(&derived);
  MPI_Comm_free(&other_world);
  return MPI_Finalize();
}
