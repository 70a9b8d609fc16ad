/* Checked messages of mixed sizes and kinds between all ranks, to be run under faults.
 *
 * usage: traffic ROUNDS SECONDS [PAIRS]
 * Runs until both are reached and each rank has broken that many of its own queue pairs, and for
 * as long as the file that TRAFFIC_WHILE names exists. */
#include <unistd.h>

#include "../saboteur.h"
#include "common.h"

enum { kPerPeer = 6 };

typedef struct {
  char* buffer;
  int bytes;
  int scattered;
  uint64_t seed;
} Message;

/* Both ends derive the same message from its place in the run. */
static Message plan(int round, int from, int to, int index) {
  static const int limits[] = {64, 64, 2000, 9000, 17000, 70000, 400000};
  uint64_t state = (((uint64_t)round * ranks + from) * ranks + to) * kPerPeer + index;
  Message message = {.seed = next_random(&state)};
  const int limit = limits[next_random(&state) % (sizeof limits / sizeof *limits)];
  message.bytes = (int)(next_random(&state) % limit);
  message.scattered = next_random(&state) % 8 == 0;
  return message;
}

/* A scattered message is its second half and then its first. */
static void post_send(Message* message, int to, int index, MPI_Request* request) {
  const int half = message->scattered ? message->bytes / 2 : 0;
  char* whole = filled(message->bytes, message->seed);
  message->buffer = malloc(message->bytes + 1);
  memcpy(message->buffer + message->bytes - half, whole, half);
  memcpy(message->buffer, whole + half, message->bytes - half);
  free(whole);
  MPI_Datatype type;
  MPI_Type_indexed(2, (int[]){half, message->bytes - half}, (int[]){message->bytes - half, 0},
                   MPI_BYTE, &type);
  MPI_Type_commit(&type);
  (index == 1 ? MPI_Issend : MPI_Isend)(message->buffer, half != 0 ? 1 : message->bytes,
                                        half != 0 ? type : MPI_BYTE, to, index, MPI_COMM_WORLD,
                                        request);
  MPI_Type_free(&type);
}

static int run_round(int round, int sabotage) {
  const int count = 2 * ranks * kPerPeer;
  Message* messages = calloc(count, sizeof *messages);
  MPI_Request* requests = calloc(count, sizeof *requests);
  int broken = 0;
  for (int i = 0; i < count; ++i) {
    const int peer = i / 2 % ranks;
    const int index = i / 2 / ranks;
    requests[i] = MPI_REQUEST_NULL;
    if (sabotage && i == round * 7 % count) broken = break_a_pair(round);
    if (peer == rank) continue;
    if (i % 2 == 0) {
      messages[i] = plan(round, rank, peer, index);
      post_send(&messages[i], peer, index, &requests[i]);
    } else {
      /* Any tag, so that a message out of order lands in the wrong buffer. */
      messages[i] = plan(round, peer, rank, index);
      messages[i].buffer = filled(messages[i].bytes, 0);
      MPI_Irecv(messages[i].buffer, messages[i].bytes, MPI_BYTE, peer, MPI_ANY_TAG, MPI_COMM_WORLD,
                &requests[i]);
    }
  }
  for (;;) {
    int i = 0;
    int bytes = 0;
    MPI_Status status;
    MPI_Waitany(count, requests, &i, &status);
    if (i == MPI_UNDEFINED) break;
    if (i % 2 == 1) {
      MPI_Get_count(&status, MPI_BYTE, &bytes);
      CHECK(status.MPI_TAG == i / 2 / ranks && bytes == messages[i].bytes);
      CHECK(matches(messages[i].buffer, bytes, messages[i].seed));
    }
    /* At once, so that any later use of it by the netmod spoils some message. */
    fill(messages[i].buffer, messages[i].bytes, 1);
    free(messages[i].buffer);
  }
  free(messages);
  free(requests);
  return broken;
}

int main(int argc, char** argv) {
  start(MPI_THREAD_SINGLE);
  CHECK(argc >= 3);
  const long rounds = strtol(argv[1], NULL, 10);
  const double end = now() + strtod(argv[2], NULL);
  long to_break = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
  const char* hold = getenv("TRAFFIC_WHILE");
  int round = 0;
  for (int more = 1; more;) {
    to_break -= run_round(round++, to_break > 0);
    more =
        round < rounds || now() < end || to_break > 0 || (hold != NULL && access(hold, F_OK) == 0);
    MPI_Allreduce(MPI_IN_PLACE, &more, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
  }
  if (rank == 0) printf("%d rounds checked\n", round);
  return MPI_Finalize();
}
