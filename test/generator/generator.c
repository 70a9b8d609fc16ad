/* Runs the program of one seed: rounds of messages, with collectives and RMA among them.
 * usage: generator SEED */
#include <pthread.h>

#include "interludes.h"

enum { kRounds = 6, kMostMessages = 400, kTags = 4, kNeverSent = 99, kMostThreads = 2 };

typedef enum { kStandard, kSynchronous, kBuffered, kPersistent, kReady } Mode;

typedef struct {
  int id, from, to, comm, tag, words;
  Mode mode;
  int cancels; /* its sender tries to */
  int settled; /* it has been received or cancelled */
  Buffer buffer;
  MPI_Request request;
} Message;

typedef struct {
  Message messages[kMostMessages];
  int count;
} Round;

/* They come in runs between two ranks, so that queues grow long. */
static void draw_round(Program* program, Round* round, int modes) {
  uint64_t* state = &program->shared;
  Message next = {0};
  round->count = 1 + draw(state, kMostMessages);
  for (int i = 0; i < round->count; ++i) {
    if (i == 0 || draw(state, 50) == 0) {
      next.from = draw(state, ranks);
      next.to = (next.from + 1 + draw(state, ranks - 1)) % ranks;
    }
    if (draw(state, 10) == 0) next.comm = draw(state, kComms);
    next.id = draw(state, 1 << 20);
    next.tag = draw(state, kTags);
    next.words = draw_words(state);
    next.mode = draw(state, 3) == 0 ? draw(state, modes) : kStandard;
    next.cancels = next.mode <= kSynchronous && draw(state, 40) == 0;
    round->messages[i] = next;
  }
}

static void start_send(Program* program, Message* message) {
  __typeof__(MPI_Isend)* const calls[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init,
                                          MPI_Irsend};
  const Buffer* buffer = &message->buffer;
  message->buffer = make_buffer(program, message->words, message->id);
  calls[message->mode](buffer->memory, buffer->count, buffer->type, message->to, message->tag,
                       program->comms[message->comm], &message->request);
  if (message->mode == kPersistent) MPI_Start(&message->request);
}

/* Returns whether it was cancelled. */
static int finish_send(Message* message) {
  MPI_Status status;
  int cancelled = 0;
  MPI_Wait(&message->request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  if (message->mode == kPersistent) MPI_Request_free(&message->request);
  free_buffer(&message->buffer);
  return cancelled;
}

static void send_blocking(Program* program, Message* message) {
  __typeof__(MPI_Send)* const calls[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Send, MPI_Rsend};
  Buffer buffer = make_buffer(program, message->words, message->id);
  calls[message->mode](buffer.memory, buffer.count, buffer.type, message->to, message->tag,
                       program->comms[message->comm]);
  free_buffer(&buffer);
}

static void check_received(Message* message, Buffer* buffer, const MPI_Status* status) {
  int words = -1;
  MPI_Get_elements(status, MPI_INT, &words);
  CHECK(status->MPI_SOURCE == message->from && status->MPI_TAG == message->tag &&
        words == message->words);
  check_buffer(buffer, words, message->id);
  free_buffer(buffer);
  message->settled = 1;
}

/* The oracle: the first message from that rank that fits the receive, and is still to be had. */
static Message* due(Round* round, int from, int comm, int tag) {
  for (Message* message = round->messages; message < round->messages + round->count; ++message) {
    if (message->to == rank && !message->settled && message->from == from &&
        message->comm == comm && (tag == MPI_ANY_TAG || message->tag == tag)) {
      return message;
    }
  }
  CHECK(!"a message came that nobody sent");
  abort();
}

/* One receive that `sought` fits, by any way of receiving. Another message may fit it sooner. */
static void receive(Program* program, Round* round, const Message* sought, int source) {
  const int tag = draw(&program->own, 4) == 0 ? MPI_ANY_TAG : sought->tag;
  const MPI_Comm comm = program->comms[sought->comm];
  const int way = draw(&program->own, 8);
  MPI_Message matched = MPI_MESSAGE_NULL;
  MPI_Status status = {.MPI_SOURCE = source};
  if (way == 0) MPI_Probe(source, tag, comm, &status);
  if (way == 1) MPI_Mprobe(source, tag, comm, &matched, &status);
  for (int found = way != 2; !found;) MPI_Iprobe(source, tag, comm, &found, &status);
  for (int found = way != 3; !found;) MPI_Improbe(source, tag, comm, &found, &matched, &status);
  source = status.MPI_SOURCE;
  const int room =
      source == MPI_ANY_SOURCE ? kMostWords : due(round, source, sought->comm, tag)->words;
  Buffer buffer = make_buffer(program, room, -1);
  if (matched != MPI_MESSAGE_NULL) {
    MPI_Mrecv(buffer.memory, buffer.count, buffer.type, &matched, &status);
  } else if (way == 4) {
    MPI_Request request;
    MPI_Irecv(buffer.memory, buffer.count, buffer.type, source, tag, comm, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, &status);
  } else {
    MPI_Recv(buffer.memory, buffer.count, buffer.type, source, tag, comm, &status);
  }
  check_received(due(round, status.MPI_SOURCE, sought->comm, tag), &buffer, &status);
}

/* Every send starts, some are cancelled, and the rest are received in any order. */
static void sends_first(Program* program, Round* round) {
  int cancelled[kMostMessages] = {0};
  draw_round(program, round, kReady);
  for (int i = 0; i < round->count; ++i) {
    if (round->messages[i].from == rank) start_send(program, &round->messages[i]);
  }
  interlude(program);
  for (int i = 0; i < round->count; ++i) {
    Message* message = &round->messages[i];
    if (message->from != rank || !message->cancels) continue;
    MPI_Cancel(&message->request);
    cancelled[i] = finish_send(message);
  }
  MPI_Allreduce(MPI_IN_PLACE, cancelled, round->count, MPI_INT, MPI_MAX, program->comms[1]);
  for (int i = 0; i < round->count; ++i) round->messages[i].settled = cancelled[i];
  interlude(program);
  for (int first = 0; first < round->count;) {
    const Message* sought = &round->messages[first];
    if (sought->to != rank || sought->settled) {
      ++first;
      continue;
    }
    const Message* later = sought + draw(&program->own, round->count - first);
    if (later->to == rank && !later->settled) sought = later;
    receive(program, round, sought, draw(&program->own, 8) == 0 ? MPI_ANY_SOURCE : sought->from);
  }
  for (int i = 0; i < round->count; ++i) {
    Message* message = &round->messages[i];
    if (message->from == rank && !message->cancels) CHECK(!finish_send(message));
  }
}

/* Every receive is posted, and one that nothing fits is cancelled. */
static void receives_first(Program* program, Round* round) {
  MPI_Request idle;
  MPI_Status status;
  int cancelled = 0;
  draw_round(program, round, kReady + 1);
  Message* const end = round->messages + round->count;
  MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, kNeverSent, program->comms[0], &idle);
  for (Message* message = round->messages; message < end; ++message) {
    if (message->to != rank) continue;
    message->buffer = make_buffer(program, message->words, -1);
    MPI_Irecv(message->buffer.memory, message->buffer.count, message->buffer.type, message->from,
              draw(&program->own, 2) ? MPI_ANY_TAG : message->tag, program->comms[message->comm],
              &message->request);
  }
  MPI_Barrier(program->comms[1]);
  for (Message* message = round->messages; message < end; ++message) {
    if (message->from == rank) send_blocking(program, message);
  }
  interlude(program);
  for (Message* message = round->messages; message < end; ++message) {
    if (message->to != rank) continue;
    MPI_Wait(&message->request, &status);
    check_received(message, &message->buffer, &status);
  }
  MPI_Cancel(&idle);
  MPI_Wait(&idle, &status);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(cancelled);
}

/* Blocking calls, in an order that all ranks share. Senders run ahead as far as they are let. */
static void in_step(Program* program, Round* round) {
  draw_round(program, round, kReady);
  for (Message* message = round->messages; message < round->messages + round->count; ++message) {
    if (draw(&program->shared, 150) == 0) interlude(program);
    if (message->from == rank) send_blocking(program, message);
    if (message->to == rank) receive(program, round, message, message->from);
  }
}

static void* run(void* argument) {
  void (*const kinds[])(Program*, Round*) = {sends_first, sends_first, receives_first, in_step};
  Program* program = argument;
  Round* round = malloc(sizeof *round);
  CHECK(round != NULL);
  for (int i = 0; i < kRounds; ++i) {
    kinds[i == 0 ? 0 : draw(&program->shared, 4)](program, round);
    if (i == 0) one_sided(program);
    MPI_Barrier(program->comms[0]); /* so that no wildcard takes a message of the next round */
  }
  free(round);
  return NULL;
}

int main(int argc, char** argv) {
  int room =
      kMostThreads * 2 * kMostMessages * (kMostWords * (int)sizeof(int) + MPI_BSEND_OVERHEAD);
  uint64_t state = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
  const int threads = draw(&state, 5) == 0 ? kMostThreads : 1;
  Program programs[kMostThreads] = {{0}};
  pthread_t others[kMostThreads];
  void* attached = malloc(room);
  start(threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
  CHECK(attached != NULL && ranks >= 2 && ranks <= kMostRanks);
  MPI_Buffer_attach(attached, room);
  for (Program* program = programs; program < programs + threads; ++program) {
    program->shared = next_random(&state) >> 1;
    program->own = program->shared * (rank + 2);
    for (int i = 0; i < kComms; ++i) MPI_Comm_dup(MPI_COMM_WORLD, &program->comms[i]);
    open_window(program);
  }
  for (int i = 1; i < threads; ++i) CHECK(pthread_create(&others[i], NULL, run, &programs[i]) == 0);
  run(&programs[0]);
  for (int i = 1; i < threads; ++i) pthread_join(others[i], NULL);
  for (Program* program = programs; program < programs + threads; ++program) {
    MPI_Win_free(&program->window);
    free(program->exposed);
    for (int i = 0; i < kComms; ++i) MPI_Comm_free(&program->comms[i]);
  }
  MPI_Buffer_detach(&attached, &room);
  free(attached);
  return MPI_Finalize();
}
