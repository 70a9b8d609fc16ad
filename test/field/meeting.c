/* First contact: from many threads at once, over a socket, and between jobs.
 *
 * usage: meeting threads|join|spawn, or meeting accept|connect FILE */
#include <dirent.h>
#include <malloc.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../census.h"
#include "../mpi/common.h"

#define WORLD MPI_COMM_WORLD

enum { kThreads = 8, kLastWord = 99 };

static char** arguments;
static pthread_barrier_t together;

/* Two threads of a rank pick the same peer, and the peer's pick it at the same moment. */
static void* make_contact(void* argument) {
  const int thread = (int)(intptr_t)argument;
  const int distance = thread % (ranks - 1) + 1;
  const int bytes = thread % 2 ? 100000 : 100;
  char* out = filled(bytes, rank * kThreads + thread);
  char* in = filled(bytes, 0);
  const int from = (rank + ranks - distance) % ranks;
  pthread_barrier_wait(&together);
  MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + distance) % ranks, thread, in, bytes, MPI_BYTE, from,
               thread, WORLD, MPI_STATUS_IGNORE);
  CHECK(matches(in, bytes, from * kThreads + thread));
  free(out);
  free(in);
  return NULL;
}

static void* block(void* unused) {
  MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, kLastWord, WORLD, MPI_STATUS_IGNORE);
  return unused;
}

static void threads(void) {
  pthread_t blocked;
  pthread_t others[kThreads];
  pthread_barrier_init(&together, NULL, kThreads);
  CHECK(pthread_create(&blocked, NULL, block, NULL) == 0);
  pause_for(0.2);
  for (intptr_t i = 0; i < kThreads; ++i) {
    CHECK(pthread_create(&others[i], NULL, make_contact, (void*)i) == 0);
  }
  for (int i = 0; i < kThreads; ++i) pthread_join(others[i], NULL);
  MPI_Barrier(WORLD);
  MPI_Send(NULL, 0, MPI_BYTE, (rank + 1) % ranks, kLastWord, WORLD);
  pthread_join(blocked, NULL);
}

static void join(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct sockaddr* name = (struct sockaddr*)&address;
  socklen_t size = sizeof address;
  int link = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(rank != 0 || (bind(link, name, size) == 0 && listen(link, 1) == 0 &&
                      getsockname(link, name, &size) == 0));
  MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, WORLD);
  CHECK(rank == 0 ? (link = accept(link, NULL, NULL)) >= 0 : connect(link, name, size) == 0);
  for (int round = 0; round < 3; ++round) {
    MPI_Comm other;
    MPI_Comm_join(link, &other);
    talk_and_part(&other, rank);
  }
}

typedef struct {
  long descriptors;
  long heap;
  Census verbs;
} Holdings;

static Holdings holdings(void) {
  Holdings held = {0, (long)mallinfo2().uordblks, take_census()};
  DIR* folder = opendir("/proc/self/fd");
  while (readdir(folder) != NULL) ++held.descriptors;
  closedir(folder);
  return held;
}

/* Pairs are retired in the background, some time after their stream has ended. A datagram keeps
 * its address handle until its completion is polled. */
static Holdings settled_holdings(long pairs) {
  const double give_up = now() + 10;
  int found = 0;
  Holdings held;
  do {
    MPI_Iprobe(MPI_ANY_SOURCE, kLastWord, WORLD, &found, MPI_STATUS_IGNORE);
    pause_for(0.01);
    held = holdings();
  } while ((held.verbs.reliable_pairs > pairs || held.verbs.address_handles > 0) &&
           now() < give_up);
  return held;
}

/* After the rounds that warm up, further ones must leave nothing behind. */
static void repeat_without_leaks(void (*meet)(void), int rounds) {
  enum { kWarmUp = 3, kHeapSlack = 32 << 10 };
  const long own_pairs = ranks - 1;
  for (int round = 0; round < kWarmUp; ++round) meet();
  const Holdings before = settled_holdings(own_pairs);
  for (int round = 0; round < rounds; ++round) meet();
  const Holdings after = settled_holdings(own_pairs);
  printf("over %d rounds: descriptors %+ld, pairs %+ld, address handles %+ld, heap %+ld\n", rounds,
         after.descriptors - before.descriptors,
         after.verbs.reliable_pairs - before.verbs.reliable_pairs,
         after.verbs.address_handles - before.verbs.address_handles, after.heap - before.heap);
  CHECK(after.descriptors == before.descriptors && after.verbs.reliable_pairs <= own_pairs);
  CHECK(after.verbs.address_handles <= before.verbs.address_handles);
  CHECK(after.heap - before.heap < kHeapSlack);
}

static char port[MPI_MAX_PORT_NAME];
enum { kConnections = 100, kSpawns = 8 };

static void accept_once(void) {
  MPI_Comm other;
  MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &other);
  talk_and_part(&other, 0);
}

static void connect_once(void) {
  MPI_Comm other;
  MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &other);
  talk_and_part(&other, 1);
}

/* The port's name, in a symbolic link, is all that the two jobs share. */
static void accepting_job(void) {
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
  CHECK(rank != 0 || symlink(port, arguments[2]) == 0);
  repeat_without_leaks(accept_once, kConnections);
  if (rank == 0) MPI_Close_port(port);
}

static void connecting_job(void) {
  while (readlink(arguments[2], port, sizeof port - 1) < 0) pause_for(0.01);
  repeat_without_leaks(connect_once, kConnections);
}

static void spawn_once(void) {
  MPI_Comm children;
  MPI_Comm_spawn(arguments[0], (char*[]){"child", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &children,
                 MPI_ERRCODES_IGNORE);
  talk_and_part(&children, 1);
}

static void spawn(void) {
  repeat_without_leaks(spawn_once, kSpawns);
}

static void child(void) {
  MPI_Comm parent;
  MPI_Comm_get_parent(&parent);
  talk_and_part(&parent, 0);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"threads", threads},
                                {"join", join},
                                {"accept", accepting_job},
                                {"connect", connecting_job},
                                {"spawn", spawn},
                                {"child", child},
                                {NULL, NULL}};
  arguments = argv;
  return run_scenario(argc, argv, scenarios, MPI_THREAD_MULTIPLE);
}
