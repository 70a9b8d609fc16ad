/* The MPI program of ibnem-qualify.
 *
 * usage: probe PLAN measure|validate|collectives [COUNTER]
 *
 * The plan has a line for each rank: its port, or "-" for the usual choice, and then its partners
 * in the order of their turns. With a counter, validation goes on until that has risen. Each result
 * is a line of JSON. A partner that is lost is a result too, so only the last mode has collectives.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostPartners = 8, kLargest = 1 << 20, kWindow = 16, kPings = 100, kMostTrials = 20 };
enum { kHello, kData, kAnswer };

static const double kSecondsForTrials = 0.05;
static const double kSecondsForCounter = 10;

static int rank;
static int partners[kMostPartners];
static int partner_count;
static uint64_t *outgoing, *incoming;
static const char* failure; /* with the present partner */

static bool ok(int result) {
  if (result != MPI_SUCCESS && failure == NULL) failure = "lost";
  return failure == NULL;
}

/* Before MPI_Init, which reads the settings. */
static bool read_plan(const char* path) {
  const char* own = getenv("PMI_RANK");
  if (own == NULL) own = getenv("PMIX_RANK");
  if (own == NULL) own = getenv("SLURM_PROCID");
  FILE* plan = own != NULL ? fopen(path, "r") : NULL;
  if (plan == NULL) return false;
  char line[256] = "";
  long lines = strtol(own, NULL, 10) + 1;
  while (lines > 0 && fgets(line, sizeof line, plan) != NULL) --lines;
  fclose(plan);
  const char* port = lines == 0 ? strtok(line, " \n") : NULL;
  if (port == NULL) return false;
  if (strcmp(port, "-") != 0) setenv("MPIR_CVAR_NEMESIS_IB_DEVICES", port, 1);
  for (const char* word; partner_count < kMostPartners && (word = strtok(NULL, " \n")) != NULL;) {
    partners[partner_count++] = (int)strtol(word, NULL, 10);
  }
  return true;
}

/* 0 if there is none, as under another netmod. */
static unsigned long long counter(const char* name) {
  char variable[64];
  int index = 0;
  int count = 0;
  unsigned long long value = 0;
  MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;
  MPI_T_pvar_handle handle = MPI_T_PVAR_HANDLE_NULL;
  snprintf(variable, sizeof variable, "nemesis_ib_%s", name);
  if (MPI_T_pvar_get_index(variable, MPI_T_PVAR_CLASS_COUNTER, &index) != MPI_SUCCESS ||
      MPI_T_pvar_session_create(&session) != MPI_SUCCESS) {
    return 0;
  }
  if (MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS) {
    MPI_T_pvar_read(session, handle, &value);
  }
  MPI_T_pvar_session_free(&session);
  return value;
}

static bool swap(int partner, const void* ours, void* theirs, int bytes, int tag) {
  return ok(MPI_Sendrecv(ours, bytes, MPI_BYTE, partner, tag, theirs, bytes, MPI_BYTE, partner, tag,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

static bool either_wants(int partner, bool ours) {
  bool theirs = false;
  return swap(partner, &ours, &theirs, sizeof ours, kAnswer) && (ours || theirs);
}

/* All at once, so that those that cannot be reached share one timeout. */
static void greet(bool reached[kMostPartners]) {
  MPI_Request requests[kMostPartners][2];
  for (int at = 0; at < partner_count; ++at) {
    requests[at][0] = requests[at][1] = MPI_REQUEST_NULL;
    reached[at] = MPI_Irecv(NULL, 0, MPI_BYTE, partners[at], kHello, MPI_COMM_WORLD,
                            &requests[at][0]) == MPI_SUCCESS;
    MPI_Isend(NULL, 0, MPI_BYTE, partners[at], kHello, MPI_COMM_WORLD, &requests[at][1]);
  }
  for (int at = 0; at < partner_count; ++at) {
    for (int way = 0; way < 2; ++way) {
      if (MPI_Wait(&requests[at][way], MPI_STATUS_IGNORE) != MPI_SUCCESS) reached[at] = false;
    }
  }
}

static void ping_pong(int partner, int bytes) {
  for (int step = 0; step < 2 * kPings && failure == NULL; ++step) {
    ok(step % 2 == (rank < partner)
           ? MPI_Recv(incoming, bytes, MPI_BYTE, partner, kData, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
           : MPI_Send(outgoing, bytes, MPI_BYTE, partner, kData, MPI_COMM_WORLD));
  }
}

/* A window each way, in turn. */
static void stream(int partner, int bytes) {
  for (int turn = 0; turn < 2 && failure == NULL; ++turn) {
    MPI_Request requests[kWindow];
    for (int at = 0; at < kWindow; ++at) {
      char* into = (char*)incoming + (size_t)at * bytes;
      requests[at] = MPI_REQUEST_NULL;
      ok(turn == (rank < partner)
             ? MPI_Irecv(into, bytes, MPI_BYTE, partner, kData, MPI_COMM_WORLD, &requests[at])
             : MPI_Isend(outgoing, bytes, MPI_BYTE, partner, kData, MPI_COMM_WORLD, &requests[at]));
    }
    for (int at = 0; at < kWindow; ++at) ok(MPI_Wait(&requests[at], MPI_STATUS_IGNORE));
  }
}

/* The best is the least disturbed. The first trial connects and registers. Only the lower rank,
 * which sends first and receives last, sees a whole one. */
static double best_seconds(void (*trial)(int partner, int bytes), int partner, int bytes) {
  double best = 1e9;
  trial(partner, bytes);
  const double until = MPI_Wtime() + kSecondsForTrials;
  for (int trials = 0;
       either_wants(partner, trials < 4 || (trials < kMostTrials && MPI_Wtime() < until));
       ++trials) {
    const double began = MPI_Wtime();
    trial(partner, bytes);
    const double took = MPI_Wtime() - began;
    if (took > 0 && took < best) best = took;
  }
  double theirs = best;
  swap(partner, &best, &theirs, sizeof best, kAnswer);
  return rank < partner ? best : theirs;
}

static void measure(int partner) {
  printf(", \"microseconds\": %.3f, \"megabytes\": {",
         1e6 * best_seconds(ping_pong, partner, 8) / (2 * kPings));
  for (int bytes = 1024; bytes <= kLargest; bytes *= 4) {
    printf("\"%d\": %.3f%s", bytes, 2e-6 * kWindow * bytes / best_seconds(stream, partner, bytes),
           bytes < kLargest ? ", " : "}");
  }
}

static uint64_t word_of(uint64_t message, int sender, uint64_t at) {
  return ((message << 40) + ((uint64_t)sender << 20) + at + 1) * 0x9e3779b97f4a7c15U;
}

static void validate(int partner, const char* awaited) {
  const double until = MPI_Wtime() + kSecondsForCounter;
  const unsigned long long before = awaited != NULL ? counter(awaited) : 0;
  uint64_t message = 0;
  do {
    for (int step = 0; step < 200 && failure == NULL; ++step, ++message) {
      const int words = step % 10 == 0 ? (kLargest / 8 >> step / 10 % 10) - step : 1 + 11 * step;
      for (int at = 0; at < words; ++at) outgoing[at] = word_of(message, rank, at);
      swap(partner, outgoing, incoming, 8 * words, kData);
      bool intact = true;
      for (int at = 0; at < words; ++at) intact &= incoming[at] == word_of(message, partner, at);
      if (either_wants(partner, !intact)) failure = "corrupt";
    }
  } while (failure == NULL &&
           either_wants(partner,
                        awaited != NULL && counter(awaited) < before + 2 && MPI_Wtime() < until));
}

static void collectives(void) {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int words = size <= kLargest / 1024 ? 128 : 1;
  for (int at = 0; at < size * words; ++at) outgoing[at] = word_of(at / words, rank, at % words);
  ok(MPI_Alltoall(outgoing, words, MPI_UINT64_T, incoming, words, MPI_UINT64_T, MPI_COMM_WORLD));
  for (int at = 0; at < size * words && failure == NULL; ++at) {
    if (incoming[at] != word_of(rank, at / words, at % words)) failure = "corrupt";
  }
  int count = 0;
  if (ok(MPI_Allreduce(&(int){1}, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD)) && count != size) {
    failure = "corrupt";
  }
}

static void meet_partners(const char* mode, const char* awaited) {
  bool reached[kMostPartners] = {false};
  greet(reached);
  for (int at = 0; at < partner_count; ++at) {
    failure = reached[at] ? NULL : "unreachable";
    printf("{\"rank\": %d, \"partner\": %d", rank, partners[at]);
    if (failure == NULL) {
      strcmp(mode, "measure") == 0 ? measure(partners[at]) : validate(partners[at], awaited);
    }
    printf(", \"outcome\": \"%s\"}\n", failure != NULL ? failure : "ok");
    fflush(stdout);
  }
  failure = NULL;
}

int main(int argc, char** argv) {
  static char line[4096]; /* so that each leaves in one piece */
  int provided = 0;
  outgoing = calloc(kLargest, 1);
  incoming = calloc(kLargest, kWindow);
  if (argc < 3 || outgoing == NULL || incoming == NULL || !read_plan(argv[1])) {
    fprintf(stderr, "probe: cannot read its line of the plan. Do all nodes share the folder?\n");
    return 2;
  }
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  MPI_Init(&argc, &argv);
  setvbuf(stdout, line, _IOFBF, sizeof line);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  strcmp(argv[2], "collectives") == 0 ? collectives() : meet_partners(argv[2], argv[3]);

  const char* names[] = {"packets_sent", "datagrams_sent", "reconnects", "path_migrations"};
  printf("{\"rank\": %d, \"outcome\": \"%s\", \"counters\": {", rank,
         failure != NULL ? failure : "ok");
  for (int at = 0; at < 4; ++at) {
    printf("\"%s\": %llu%s", names[at], counter(names[at]), at < 3 ? ", " : "}}\n");
  }
  fflush(stdout);
  MPI_T_finalize();
  return MPI_Finalize();
}
