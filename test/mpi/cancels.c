/* A cancel names its message by the envelope and the handle of its request, and handles are reused.
 * Rank 0 cancels a message that lies among others of the same envelope, and those must stay. */
#include "common.h"
#include "flags.h"

/* The long one is eager, and takes more than two packets. */
enum { kTag = 1, kDone = 2, kShort = 8, kLong = 16000 };

static char zeros[2 * kLong];

/* Returns the handle that its request had. */
static MPI_Request send_short(int tag) {
  char* data = filled(kShort, tag);
  MPI_Request request;
  MPI_Isend(data, kShort, MPI_BYTE, 1, tag, MPI_COMM_WORLD, &request);
  const MPI_Request handle = request;
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  free(data);
  return handle;
}

/* Rank 1 takes what has come by the time that rank 0 gets here, which must be so many short ones.
 */
static void settle(int count) {
  int found = 0;
  if (rank == 0) {
    MPI_Ssend(NULL, 0, MPI_BYTE, 1, kDone, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, kDone, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return;
  }
  MPI_Recv(NULL, 0, MPI_BYTE, 0, kDone, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int i = 0; i < count; ++i) receive_checked(kShort, 0, kTag, MPI_COMM_WORLD);
  MPI_Iprobe(0, kTag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  CHECK(!found);
  MPI_Send(NULL, 0, MPI_BYTE, 0, kDone, MPI_COMM_WORLD);
}

/* ch3 leaves the handle out of a scattered message, so the cancel would hit the earlier one. */
static void scattered(void) {
  MPI_Datatype spaced;
  MPI_Type_vector(kLong / 8, 8, 16, MPI_BYTE, &spaced);
  MPI_Type_commit(&spaced);
  settle(0);
  if (rank == 0) {
    const MPI_Request earlier = send_short(kTag);
    MPI_Request request;
    MPI_Isend(zeros, 1, spaced, 1, kTag, MPI_COMM_WORLD, &request);
    CHECK(request == earlier);
    CHECK(cancel_and_wait(&request));
  }
  settle(1);
  MPI_Type_free(&spaced);
}

/* With two credits the short message queues behind the long one, as ch3's shortest kind of packet.
 * That has no handle, and its request at rank 1 would keep the one from an earlier use. */
static void followed(void) {
  enum { kEarlier = 64 };
  settle(0);
  if (rank == 1) {
    MPI_Probe(0, kDone, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < kEarlier; ++i) receive_checked(kShort, 0, kTag, MPI_COMM_WORLD);
    receive_checked(kShort, 0, kDone, MPI_COMM_WORLD);
    raise_flag("received", 0);
  } else {
    for (int i = 0; i < kEarlier; ++i) send_short(kTag);
    const MPI_Request earlier = send_short(kDone);
    MPI_Request request;
    await_flag("received", 0);
    MPI_Isend(zeros, kLong, MPI_BYTE, 1, kTag, MPI_COMM_WORLD, &request);
    CHECK(request == earlier);
    send_checked(kShort, 1, kTag, MPI_COMM_WORLD);
    CHECK(cancel_and_wait(&request));
  }
  settle(1);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"scattered", scattered}, {"followed", followed}, {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
