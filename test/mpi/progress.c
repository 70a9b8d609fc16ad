/* What goes on while a rank is outside MPI. It stays there until the work is seen to be done, so a
 * lack of progress is a hang, and nothing is timed. */
#include <pthread.h>
#include <stddef.h>

#include "flags.h"

enum { kLarge = 4 << 20, kInts = 100000 };

static pthread_t main_thread;
static int stays;

/* Odd ranks stay outside MPI until rank 0 has called release(). The others wait for them to leave.
 */
static void part(void) {
  ++stays;
  if (rank % 2 == 1) {
    raise_flag("out", stays * ranks + rank);
    await_flag("released", stays);
  }
  for (int absent = 1; absent < ranks; absent += 2) await_flag("out", stays * ranks + absent);
}

static void release(void) {
  if (rank == 0) raise_flag("released", stays);
}

static void epochs(void) {
  int* base = calloc(kInts, sizeof *base);
  int* ones = malloc(kInts * sizeof *ones);
  MPI_Win window = MPI_WIN_NULL;
  for (int i = 0; i < kInts; ++i) ones[i] = 1;
  MPI_Win_create(base, kInts * sizeof *base, sizeof *base, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  part();
  if (rank == 0) {
    int old[2] = {0, 0};
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Put(ones, kInts, MPI_INT, 1, 0, kInts, MPI_INT, window);
    MPI_Win_flush(1, window);
    MPI_Accumulate(ones, kInts, MPI_INT, 1, 0, kInts, MPI_INT, MPI_SUM, window);
    MPI_Fetch_and_op(ones, &old[0], MPI_INT, 1, 0, MPI_SUM, window);
    MPI_Compare_and_swap(&(int){7}, &(int){3}, &old[1], MPI_INT, 1, 0, window);
    MPI_Win_unlock(1, window);
    MPI_Win_lock_all(0, window);
    MPI_Get(ones, kInts, MPI_INT, 1, 0, kInts, MPI_INT, window);
    MPI_Win_unlock_all(window);
    CHECK(old[0] == 2 && old[1] == 3 && ones[0] == 7 && ones[kInts - 1] == 2);
  }
  release();
  MPI_Win_free(&window);
  free(base);
  free(ones);
}

/* Rank 1 starts its part and leaves, and rank 0 finishes its own. */
static void exchange(int absent_sends, MPI_Datatype type) {
  const int sends = absent_sends == (rank == 1);
  char* buffer = filled(2L * kLarge, sends);
  char* packed[2] = {filled(2L * kLarge, 1), malloc(kLarge)};
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) part();
  sends ? MPI_Isend(buffer, 1, type, 1 - rank, 0, MPI_COMM_WORLD, &request)
        : MPI_Irecv(buffer, 1, type, 1 - rank, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) part();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  release();
  MPI_Pack(packed[0], 1, type, packed[1], kLarge, &(int){0}, MPI_COMM_SELF);
  MPI_Pack(buffer, 1, type, packed[0], kLarge, &(int){0}, MPI_COMM_SELF);
  CHECK(memcmp(packed[0], packed[1], kLarge) == 0);
  free(buffer);
  free(packed[0]);
  free(packed[1]);
}

static MPI_Datatype large_type(int scattered) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(kLarge / 64, 64, scattered ? 128 : 64, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  return type;
}

/* Only the receiver's progress ends a scattered send, and only the sender's a scattered receive. */
static void rarer_calls(void) {
  MPI_Datatype type = large_type(1);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Message message = MPI_MESSAGE_NULL;
  char* buffer = filled(2L * kLarge, rank);
  if (rank == 0) {
    MPI_Isend(buffer, 1, type, 1, 0, MPI_COMM_WORLD, &request);
  } else {
    MPI_Mprobe(0, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(buffer, kLarge, MPI_BYTE, &message, &request);
  }
  part();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  release();
  CHECK(matches(buffer, 64, 0));

  fill(buffer, 64, rank + 2);
  if (rank == 0) MPI_Irecv(buffer, kLarge, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) MPI_Irsend(buffer, 1, type, 0, 0, MPI_COMM_WORLD, &request);
  part();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  release();
  CHECK(matches(buffer, 64, 3));
  MPI_Type_free(&type);
  free(buffer);
}

static void messages(void) {
  rarer_calls();
  for (int scattered = 0; scattered < 2; ++scattered) {
    MPI_Datatype type = large_type(scattered);
    exchange(0, type);
    exchange(1, type);
    MPI_Type_free(&type);
  }
}

static void partitions(void) {
  for (int sender = 0; sender < 2; ++sender) {
    char* buffer = filled(kLarge, rank == sender);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) part();
    rank == sender ? MPI_Psend_init(buffer, 4, kLarge / 4, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
                                    MPI_INFO_NULL, &request)
                   : MPI_Precv_init(buffer, 4, kLarge / 4, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
                                    MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == sender) MPI_Pready_range(0, 3, request);
    if (rank == 1) part();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    release();
    CHECK(matches(buffer, kLarge, 1));
    MPI_Request_free(&request);
    free(buffer);
  }
}

static void collectives(void) {
  for (int large = 0; large < 2; ++large) {
    const int count = large ? kInts : 1;
    int* sums = malloc(count * sizeof *sums);
    int* parts = malloc(2L * ranks * count * sizeof *parts);
    int* received = parts + (ptrdiff_t)ranks * count;
    MPI_Request requests[2];
    for (int i = 0; i < count; ++i) sums[i] = i + rank;
    for (int i = 0; i < ranks * count; ++i) parts[i] = rank;
    if (rank % 2 == 0) part();
    MPI_Iallreduce(MPI_IN_PLACE, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
    MPI_Ialltoall(parts, count, MPI_INT, received, count, MPI_INT, MPI_COMM_WORLD, &requests[1]);
    if (rank % 2 == 1) part();
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    release();
    for (int i = 0; i < count; ++i) CHECK(sums[i] == ranks * i + ranks * (ranks - 1) / 2);
    for (int i = 0; i < ranks * count; ++i) CHECK(received[i] == i / count);
    free(sums);
    free(parts);
  }
}

static int calls;

/* It needs MPICH's lock, if that is on. */
static void note_call(void) {
  MPI_Group group = MPI_GROUP_NULL;
  CHECK(pthread_equal(pthread_self(), main_thread));
  MPI_Comm_group(MPI_COMM_WORLD, &group);
  MPI_Group_free(&group);
  ++calls;
}

/* NOLINTBEGIN(readability-non-const-parameter): MPI sets these signatures */
static void add(void* in, void* inout, int* count, MPI_Datatype* type) {
  (void)type;
  note_call();
  for (int i = 0; i < *count; ++i) ((int*)inout)[i] += ((int*)in)[i];
}

static void on_error(MPI_Comm* comm, int* code, ...) {
  (void)comm, (void)code;
  note_call();
}
/* NOLINTEND(readability-non-const-parameter) */

static int on_delete(int object, int key, void* value, void* state) {
  (void)object, (void)key, (void)value, (void)state;
  note_call();
  return MPI_SUCCESS;
}

static int on_query(void* state, MPI_Status* status) {
  (void)state, (void)status;
  return MPI_SUCCESS;
}

static int on_free(void* state) {
  return on_delete(0, 0, NULL, state);
}

static int on_cancel(void* state, int complete) {
  return on_delete(complete, 0, NULL, state);
}

static void user_reduction(void) {
  MPI_Op op = MPI_OP_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  int sum = 1;
  MPI_Op_create(add, 1, &op);
  MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, MPI_COMM_WORLD, &request);
  MPI_Op_free(&op);
  pause_for(0.1);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(sum == 2 && calls == 1);
}

/* The progress thread drops the last references to rank 1's communicator and datatype. */
static void attributes(void) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Datatype type = large_type(0);
  MPI_Request request = MPI_REQUEST_NULL;
  char* buffer = filled(kLarge, 1);
  int keys[2] = {0, 0};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &keys[0], NULL);
  MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, on_delete, &keys[1], NULL);
  MPI_Comm_set_attr(comm, keys[0], NULL);
  MPI_Type_set_attr(type, keys[1], NULL);
  if (rank == 1) {
    MPI_Irecv(buffer, 1, type, 0, 0, comm, &request);
    MPI_Request_free(&request);
  } else {
    part();
    MPI_Send(buffer, 1, type, 1, 0, comm);
  }
  MPI_Comm_free(&comm);
  MPI_Type_free(&type);
  if (rank == 1) part();
  pause_for(0.05);
  release();
  while (calls < 3) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
  MPI_Comm_free_keyval(&keys[0]);
  MPI_Type_free_keyval(&keys[1]);
  free(buffer);
}

/* With a window open, so that the lock is on. Progress must be back afterwards. */
static void callbacks(void) {
  MPI_Win window = MPI_WIN_NULL;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  int value = rank;
  MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  user_reduction();
  attributes();

  MPI_Comm_create_errhandler(on_error, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  /* From MPICH 4.3 on, a call succeeds if the program's own handler has taken its error. */
  const int code = MPI_Send(NULL, 0, MPI_BYTE, ranks, 0, MPI_COMM_WORLD);
  CHECK(calls == 4 &&
        (code != MPI_SUCCESS || MPICH_NUMVERSION >= MPICH_CALC_VERSION(4, 3, 0, 0, 0)));
  MPI_Errhandler_free(&handler);
  MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
  MPI_Cancel(&request);
  MPI_Grequest_complete(request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(calls == 6);

  part();
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    MPI_Fetch_and_op(NULL, &value, MPI_INT, 1, 0, MPI_NO_OP, window);
    MPI_Win_unlock(1, window);
  }
  release();
  CHECK(value == 1);
  MPI_Win_free(&window);
}

/* With PROGRESS=off: RDMA goes on, and an atomic waits for the target. */
static void switched_off(void) {
  MPI_Win window = MPI_WIN_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  int value = 10 + rank;
  int got = 0;
  int done = 0;
  MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(0, window);
  MPI_Get(&got, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
  MPI_Win_flush(1, window);
  MPI_Barrier(MPI_COMM_WORLD);
  part();
  if (rank == 0) {
    MPI_Put(&value, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    MPI_Win_flush(1, window);
    MPI_Rget_accumulate(&value, 1, MPI_INT, &got, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_NO_OP, window,
                        &request);
    pause_for(0.2);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
  }
  release();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(rank != 0 || got == 10);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

/* Against MPI's rules, but as MPICH's own tests do, rank 1 rewrites an operand that is in use. Few
 * accumulates wait for the fence, and many for credits. */
static void rewritten_operand(void) {
  typedef struct {
    long double value;
    int index;
  } Pair;
  static Pair operand, target;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(&target, sizeof target, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  for (int round = 1; round <= 12; ++round) {
    if (rank == 0) pause_for(0.002 * (round % 3));
    MPI_Win_fence(0, window);
    operand = (Pair){round, round};
    for (int left = round % 2 ? 5000 : 5; rank == 1 && left > 0; --left) {
      MPI_Accumulate(&operand, 1, MPI_LONG_DOUBLE_INT, 0, 0, 1, MPI_LONG_DOUBLE_INT, MPI_REPLACE,
                     window);
    }
    operand.value = -1;
    if (rank == 1) pause_for(0.02);
    operand.value = round;
    MPI_Win_fence(0, window);
    CHECK(rank != 0 || (target.value == round && target.index == round));
  }
  MPI_Win_free(&window);
}

/* Blocking calls of any size, and small non-blocking ones. */
static void needless(void) {
  char* buffer = filled(2L * kLarge, 1);
  MPI_Request requests[2];
  (rank == 0 ? send_checked : receive_checked)(kLarge, 1 - rank, 0, MPI_COMM_WORLD);
  MPI_Sendrecv(buffer, kLarge, MPI_BYTE, 1 - rank, 0, buffer + kLarge, kLarge, MPI_BYTE, 1 - rank,
               0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Allreduce(MPI_IN_PLACE, buffer, kLarge, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
  MPI_Irecv(buffer, 100, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(buffer + 100, 100, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
  pause_for(0.05);
  MPI_Waitall(2, requests, (MPI_Status[2]){0});
  free(buffer);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"epochs", epochs},
                                {"messages", messages},
                                {"partitions", partitions},
                                {"collectives", collectives},
                                {"callbacks", callbacks},
                                {"switched-off", switched_off},
                                {"needless", needless},
                                {"rewritten-operand", rewritten_operand},
                                {NULL, NULL}};
  const int threaded = argc > 2 && strcmp(argv[2], "multiple") == 0;
  main_thread = pthread_self();
  return run_scenario(argc, argv, scenarios, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
