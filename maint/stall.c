/* A ping-pong between two ranks, through one fault. Prints, in milliseconds, the round trip that it
 * stalled, and how long after the adapter's first report of an error it ended. Link it with
 * -rdynamic: it sees those reports by standing between ibnem and libibverbs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <time.h>

#define SECONDS_TO_SETTLE 0.1
#define SECONDS_AFTER_REPORT 0.15
#define SECONDS_TO_BLAME 0.01 /* a stall that begins later than this after the report is noise */
#define SECONDS_OF_A_SLOW_TRIP 20e-6
#define SLOW_TRIPS_KEPT 16384

static _Atomic double reported = INFINITY;
static int (*real_poll_cq)(struct ibv_cq*, int, struct ibv_wc*);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void note_report(void) {
  if (isinf(reported)) reported = now();
}

static int watched_poll_cq(struct ibv_cq* queue, int most, struct ibv_wc* completions) {
  const int count = real_poll_cq(queue, most, completions);
  for (int i = 0; i < count; ++i) {
    if (completions[i].status != IBV_WC_SUCCESS) note_report();
  }
  return count;
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  __typeof__(ibv_open_device)* real = dlsym(RTLD_NEXT, "ibv_open_device");
  struct ibv_context* context = real(device);
  if (context != NULL) {
    real_poll_cq = context->ops.poll_cq;
    context->ops.poll_cq = watched_poll_cq;
  }
  return context;
}

int ibv_get_async_event(struct ibv_context* context, struct ibv_async_event* event) {
  __typeof__(ibv_get_async_event)* real = dlsym(RTLD_NEXT, "ibv_get_async_event");
  const int result = real(context, event);
  if (result == 0 && event->event_type != IBV_EVENT_SRQ_LIMIT_REACHED &&
      event->event_type != IBV_EVENT_COMM_EST) {
    note_report();
  }
  return result;
}

/* Rank 0 learns the earliest report at either end, and rank 1 whether to go on. */
static double round_trip(int rank, double value) {
  const int peer = 1 - rank;
  double answer = reported;
  if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
  MPI_Recv(&value, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(&answer, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
  return rank == 0 && answer < value ? answer : value;
}

/* Word of the report may come late, so slow round trips are kept until the end. */
static void measure(void) {
  static struct { double began, ended; } slow[SLOW_TRIPS_KEPT];
  const double settled = now() + SECONDS_TO_SETTLE;
  double report = INFINITY;
  unsigned count = 0;
  for (double began = now(); began < report + SECONDS_AFTER_REPORT;) {
    report = round_trip(0, 1);
    const double ended = now();
    if (ended - began > SECONDS_OF_A_SLOW_TRIP) {
      slow[count % SLOW_TRIPS_KEPT].began = began;
      slow[count++ % SLOW_TRIPS_KEPT].ended = ended;
    }
    began = ended;
  }
  round_trip(0, 0);
  if (report < settled) MPI_Abort(MPI_COMM_WORLD, 1); /* the fault came too soon to be measured */

  double longest = 0;
  double flowed = report;
  for (int i = 0; i < SLOW_TRIPS_KEPT; ++i) {
    if (slow[i].ended < report || slow[i].began > report + SECONDS_TO_BLAME) continue;
    if (slow[i].ended - slow[i].began < longest) continue;
    longest = slow[i].ended - slow[i].began;
    flowed = slow[i].ended;
  }
  printf("%.2f %.2f\n", 1e3 * longest, 1e3 * (flowed - report));
}

int main(void) {
  int rank = 0;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  while (rank == 1 && round_trip(rank, 0) != 0) continue;
  if (rank == 0) measure();
  return MPI_Finalize();
}
