/* Rank 0 posts, probes and cancels at random, while the other ranks send, and holds every outcome
 * against a plain model of MPI's two queues. Each queue grows to thousands, and drains again.
 *
 * A sender goes on only when it is told to, and ends each batch with a word on another
 * communicator. So the order of arrival is known, even to a wildcard. */
#include <stdbool.h>

#include "common.h"

enum { kComms = 2, kTags = 300, kMost = 40000, kLongestBatch = 40, kTides = 6, kSteps = 250 };

typedef struct {
  int comm, source, tag;
  int value; /* of a message; -1 in a receive that has none yet */
  bool queued;
} Entry;

static MPI_Comm comms[kComms], control;
static Entry receives[kMost], messages[kMost];
static MPI_Request requests[kMost];
static int values[kMost], receive_count, message_count, deepest[2];
static uint64_t state = 1;

static int below(int limit) {
  return (int)((next_random(&state) >> 16) % limit);
}

static bool takes(const Entry* receive, const Entry* message) {
  return receive->comm == message->comm &&
         (receive->source == MPI_ANY_SOURCE || receive->source == message->source) &&
         (receive->tag == MPI_ANY_TAG || receive->tag == message->tag);
}

static Entry* oldest_message_for(const Entry* receive) {
  for (Entry* message = messages; message < messages + message_count; ++message) {
    if (message->queued && takes(receive, message)) return message;
  }
  return NULL;
}

static Entry random_receive(void) {
  const int comm = below(kComms);
  const int source = below(5) == 0 ? MPI_ANY_SOURCE : 1 + below(ranks - 1);
  return (Entry){comm, source, below(20) == 0 ? MPI_ANY_TAG : below(kTags), -1, true};
}

static void check_status(const MPI_Status* status, const Entry* message) {
  CHECK(status->MPI_SOURCE == message->source && status->MPI_TAG == message->tag);
}

static void finish(int receive, Entry* message) {
  MPI_Status status;
  int done = 0;
  MPI_Test(&requests[receive], &done, &status);
  CHECK(done && values[receive] == message->value);
  check_status(&status, message);
  receives[receive].queued = message->queued = false;
}

static void post(void) {
  const int i = receive_count++;
  const Entry* receive = &receives[i];
  receives[i] = random_receive();
  MPI_Irecv(&values[i], 1, MPI_INT, receive->source, receive->tag, comms[receive->comm],
            &requests[i]);
  Entry* message = oldest_message_for(receive);
  if (message != NULL) finish(i, message);
}

static void probe(bool matched) {
  const Entry sought = random_receive();
  Entry* message = oldest_message_for(&sought);
  MPI_Message handle = MPI_MESSAGE_NULL;
  MPI_Status status;
  int found = 0;
  int value = -1;
  if (matched) {
    MPI_Improbe(sought.source, sought.tag, comms[sought.comm], &found, &handle, &status);
  } else {
    MPI_Iprobe(sought.source, sought.tag, comms[sought.comm], &found, &status);
  }
  CHECK(found == (message != NULL));
  if (message == NULL) return;
  check_status(&status, message);
  if (matched) {
    MPI_Mrecv(&value, 1, MPI_INT, &handle, &status);
  } else {
    MPI_Recv(&value, 1, MPI_INT, sought.source, sought.tag, comms[sought.comm], &status);
  }
  CHECK(value == message->value);
  message->queued = false;
}

static void cancel(int receive) {
  if (!receives[receive].queued) return;
  CHECK(cancel_and_wait(&requests[receive]));
  receives[receive].queued = false;
}

static void have_sent(int count) {
  const int source = 1 + below(ranks - 1);
  Entry* batch = &messages[message_count];
  for (int i = 0; i < count; ++i) {
    const int comm = below(kComms);
    batch[i] = (Entry){comm, source, below(kTags), message_count++, true};
  }
  MPI_Send(batch, count * (int)sizeof *batch, MPI_BYTE, source, 0, control);
  MPI_Recv(NULL, 0, MPI_BYTE, source, 0, control, MPI_STATUS_IGNORE);
  for (Entry* message = batch; message < batch + count; ++message) {
    for (int i = 0; i < receive_count && message->queued; ++i) {
      if (receives[i].queued && takes(&receives[i], message)) finish(i, message);
    }
  }
}

static void note_depth(int queue, const Entry* entries, int count) {
  int depth = 0;
  for (int i = 0; i < count; ++i) depth += entries[i].queued;
  if (depth > deepest[queue]) deepest[queue] = depth;
}

static void drain(void) {
  for (int i = 0; i < receive_count; ++i) cancel(i);
  for (const Entry* message = messages; message < messages + message_count; ++message) {
    int value = -1;
    if (!message->queued) continue;
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[message->comm],
             MPI_STATUS_IGNORE);
    CHECK(value == message->value);
  }
  receive_count = message_count = 0;
}

static void lead(void) {
  for (int tide = 0; tide < 2 * kTides; ++tide) {
    const int most_posts = tide % 2 == 0 ? kLongestBatch : kLongestBatch / 4;
    const int most_sends = tide % 2 == 0 ? kLongestBatch / 4 : kLongestBatch;
    for (int step = 0; step < kSteps; ++step) {
      for (int left = 1 + below(most_posts); left > 0; --left) post();
      have_sent(1 + below(most_sends));
      probe(below(2) == 0);
      cancel(below(receive_count));
    }
    note_depth(0, receives, receive_count);
    note_depth(1, messages, message_count);
    if (tide % 3 == 2) drain();
  }
  CHECK(deepest[0] > 2000 && deepest[1] > 2000);
  for (int other = 1; other < ranks; ++other) MPI_Send(NULL, 0, MPI_BYTE, other, 0, control);
}

static void follow(void) {
  for (;;) {
    Entry batch[kLongestBatch];
    MPI_Status status;
    int bytes = 0;
    MPI_Recv(batch, sizeof batch, MPI_BYTE, 0, 0, control, &status);
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    if (bytes == 0) return;
    for (const Entry* each = batch; each < batch + bytes / sizeof *batch; ++each) {
      MPI_Send(&each->value, 1, MPI_INT, 0, each->tag, comms[each->comm]);
    }
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, control);
  }
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  MPI_Comm_dup(MPI_COMM_WORLD, &control);
  for (int i = 0; i < kComms; ++i) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
  if (rank == 0) {
    lead();
  } else {
    follow();
  }
  for (int i = 0; i < kComms; ++i) MPI_Comm_free(&comms[i]);
  MPI_Comm_free(&control);
  return MPI_Finalize();
}
