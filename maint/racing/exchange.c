// usage: exchange FILE BATCHES PATTERN:BYTES...
//
// Every rank swaps a message with every other, as applications do: by MPI_Irecv, MPI_Isend and
// MPI_Waitall on a duplicated communicator, unless the pattern says otherwise. Each rank runs under
// callgrind with --instr-atstart=no. "threads" must be the first pattern, since it chooses how MPI
// is initialized.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "turns.h"

enum { kMostPeers = 7, kMostDoubles = 1024, kTag = 1, kFirstIdleTag = 2, kBatch = 384 };
// Matching may cost hundreds of times as much as the rest of a message.
enum { kDeepBatch = 16 };

typedef enum { kDoubles, kContiguous, kVector } Layout;
typedef enum { kNeither, kPosted, kUnexpected } Queue;

typedef struct {
  const char* name;
  int (*step)(void);
  Layout layout;
  bool any_source;
  // It holds so many entries, of the same peer and communicator, that the exchange never matches.
  Queue queue;
  int depth;
} Pattern;

static const Pattern* pattern;
static MPI_Comm comm;
static MPI_Datatype type;
static int peers, count, last_index;
static double out[kMostPeers][2 * kMostDoubles], in[kMostPeers][2 * kMostDoubles], stamp;
static MPI_Request requests[2 * kMostPeers];
static MPI_Status statuses[2 * kMostPeers];

static int target(int peer) {
  return (rank + peer + 1) % ranks;
}

static int source(int peer) {
  return pattern->any_source ? MPI_ANY_SOURCE : (rank + ranks - peer - 1) % ranks;
}

static void stamp_messages(void) {
  ++stamp;
  for (int peer = 0; peer < peers; ++peer) out[peer][0] = out[peer][last_index] = stamp;
}

static int check_messages(void) {
  for (int peer = 0; peer < peers; ++peer) {
    require(in[peer][0] == stamp && in[peer][last_index] == stamp, "wrong data in an exchange");
  }
  return peers;
}

static void start_sends(void) {
  for (int peer = 0; peer < peers; ++peer) {
    MPI_Isend(out[peer], count, type, target(peer), kTag, comm, &requests[peers + peer]);
  }
}

static int exchange(void) {
  stamp_messages();
  for (int peer = 0; peer < peers; ++peer) {
    MPI_Irecv(in[peer], count, type, source(peer), kTag, comm, &requests[peer]);
  }
  meet();
  start_sends();
  meet();
  MPI_Waitall(2 * peers, requests, statuses);
  return check_messages();
}

static int restart(void) {
  stamp_messages();
  MPI_Startall(peers, requests);
  meet();
  MPI_Startall(peers, requests + peers);
  meet();
  MPI_Waitall(2 * peers, requests, statuses);
  return check_messages();
}

static int probe_and_receive(void) {
  stamp_messages();
  meet();
  start_sends();
  meet();
  for (int peer = 0; peer < peers; ++peer) {
    MPI_Probe(source(peer), kTag, comm, statuses);
    MPI_Recv(in[peer], count, type, statuses->MPI_SOURCE, kTag, comm, statuses);
  }
  MPI_Waitall(peers, requests + peers, statuses);
  return check_messages();
}

static const Pattern kPatterns[] = {
    {.name = "plain", .step = exchange},
    {.name = "threads", .step = exchange},
    {.name = "halo", .step = exchange},
    {.name = "any_source", .step = exchange, .any_source = true},
    {.name = "persistent", .step = restart},
    {.name = "contiguous", .step = exchange, .layout = kContiguous},
    {.name = "vector", .step = exchange, .layout = kVector},
    {.name = "probe", .step = probe_and_receive},
    {.name = "posted_300", .step = exchange, .queue = kPosted, .depth = 300},
    {.name = "posted_30000", .step = exchange, .queue = kPosted, .depth = 30000},
    {.name = "unexpected_300", .step = exchange, .queue = kUnexpected, .depth = 300},
    {.name = "unexpected_30000", .step = exchange, .queue = kUnexpected, .depth = 30000},
};

static const Pattern* find_pattern(const char* name, size_t length) {
  for (size_t i = 0; i < sizeof kPatterns / sizeof *kPatterns; ++i) {
    if (strlen(kPatterns[i].name) == length && strncmp(kPatterns[i].name, name, length) == 0) {
      return &kPatterns[i];
    }
  }
  return NULL;
}

static void make_type(int doubles) {
  type = MPI_DOUBLE;
  count = pattern->layout == kDoubles ? doubles : 1;
  last_index = (pattern->layout == kVector ? 2 : 1) * (doubles - 1);
  if (pattern->layout == kContiguous) MPI_Type_contiguous(doubles, MPI_DOUBLE, &type);
  if (pattern->layout == kVector) MPI_Type_vector(doubles, 1, 2, MPI_DOUBLE, &type);
  if (pattern->layout != kDoubles) MPI_Type_commit(&type);
}

static void make_persistent_requests(void) {
  for (int peer = 0; peer < peers; ++peer) {
    MPI_Recv_init(in[peer], count, type, source(peer), kTag, comm, &requests[peer]);
    MPI_Send_init(out[peer], count, type, target(peer), kTag, comm, &requests[peers + peer]);
  }
}

// These two are the halves of the queue's entries. Each ends once the peer has done the same.
static void post_idle_receives(MPI_Request* idle) {
  for (int i = 0; i < pattern->depth; ++i) {
    MPI_Irecv(NULL, 0, MPI_BYTE, source(0), kFirstIdleTag + i, comm, &idle[i]);
  }
  MPI_Barrier(comm);
}

static void send_idle_messages(void) {
  for (int i = 0; i < pattern->depth; ++i) {
    MPI_Send(NULL, 0, MPI_BYTE, target(0), kFirstIdleTag + i, comm);
  }
  MPI_Barrier(comm);
}

// Instrumentation is off while the queue is filled and emptied, which would take long.
static void count_pattern(const char* name, int batches) {
  MPI_Request* idle = calloc(pattern->depth + 1, sizeof *idle);
  require(idle != NULL, "no memory for a queue");
  if (pattern->queue == kPosted) post_idle_receives(idle);
  if (pattern->queue == kUnexpected) send_idle_messages();
  CALLGRIND_START_INSTRUMENTATION;
  count_batches(name, pattern->step, batches, pattern->queue == kNeither ? kBatch : kDeepBatch);
  CALLGRIND_STOP_INSTRUMENTATION;
  if (pattern->queue == kPosted) send_idle_messages();
  if (pattern->queue == kUnexpected) post_idle_receives(idle);
  for (int i = 0; i < pattern->depth; ++i) MPI_Wait(&idle[i], statuses);
  free(idle);
}

static void run(const char* argument, int batches) {
  const char* colon = strchr(argument, ':');
  const int doubles = colon == NULL ? 0 : atoi(colon + 1) / (int)sizeof(double);
  require(doubles >= 1 && doubles <= kMostDoubles, "give a pattern 8 to 8192 bytes, as in plain:8");
  pattern = find_pattern(argument, colon - argument);
  require(pattern != NULL, "there is no such pattern");
  make_type(doubles);
  if (pattern->step == restart) make_persistent_requests();
  count_pattern(argument, batches);
  for (int i = 0; pattern->step == restart && i < 2 * peers; ++i) MPI_Request_free(&requests[i]);
  if (pattern->layout != kDoubles) MPI_Type_free(&type);
  MPI_Barrier(comm);
}

int main(int argc, char** argv) {
  const bool threads = argc > 3 && strstr(argv[3], "threads:") == argv[3];
  const int level = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, level, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  peers = ranks - 1;
  require(provided >= level, "this library lacks MPI_THREAD_MULTIPLE");
  require(argc > 3 && peers >= 1 && peers <= kMostPeers,
          "usage: mpiexec -n 2..8 exchange FILE BATCHES PATTERN:BYTES...");
  open_barrier(argv[1]);
  connect_all();
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  for (int i = 3; i < argc; ++i) run(argv[i], atoi(argv[2]));
  MPI_Comm_free(&comm);
  MPI_Finalize();
  return 0;
}
