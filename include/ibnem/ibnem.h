/* The C interface of libibnem.
 *
 * PRIVATE to ibnem's own netmod, which is built from the same release. It may change in any
 * release.
 *
 * Calls on one endpoint must not overlap, except from within its upcalls. Upcalls are made only
 * from within these calls, but for the three of the progress thread. */
#ifndef IBNEM_IBNEM_H
#define IBNEM_IBNEM_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define IBNEM_API __attribute__((visibility("default")))
#define IBNEM_MAX_RKEYS 4
#define IBNEM_MESSAGE_SIZE 1024

typedef struct ibnem_endpoint ibnem_endpoint;
/* An ordered, reliable flow of bytes to and from one peer. */
typedef struct ibnem_stream ibnem_stream;
/* A buffer that a peer may read, or a window that it may write as well. */
typedef struct ibnem_registration ibnem_registration;

typedef enum ibnem_status {
  IBNEM_OK,
  IBNEM_PENDING,    /* the complete upcall will follow */
  IBNEM_USE_COPY,   /* RDMA cannot move this buffer: have it sent over the stream */
  IBNEM_NO_ADAPTER, /* from ibnem_create only */
  IBNEM_FAILED
} ibnem_status;

/* What a send must not overtake, while the peer holds a context's messages back. */
typedef enum ibnem_order {
  IBNEM_TRAFFIC,       /* is never held, and overtakes what is */
  IBNEM_MESSAGE,       /* is held with its context */
  IBNEM_AFTER_CONTEXT, /* takes along all that is held of its context */
  IBNEM_AFTER_ALL
} ibnem_order;

#define IBNEM_ANY_TAG (-1)
/* So many bytes at the start of a send are in one delivery. */
#define IBNEM_UNSPLIT 128

/* A send, a get or a transfer. The caller owns it, and keeps it and what it points to until it
 * completes. A send is the header, then the iov, then packed_bytes from the pack upcall. */
typedef struct ibnem_op {
  const void* header;
  size_t header_bytes;
  const struct iovec* iov;
  int iov_count;
  uint8_t is_transfer; /* the caller's to set */
  uint8_t lacked_keys; /* set when a transfer completes: fresh keys may stripe it more widely */
  size_t packed_bytes;
  ibnem_order order;
  uint16_t context;
  int32_t tag;
  /* Set when a get completes: the peer gets a read_done upcall, and need not be told. */
  int sender_told;

  /* libibnem's own */
  struct ibnem_op* next;
  void* transfer;
  size_t offset;
  int part;
  ibnem_status status;
  int submitting; /* ibnem_send has yet to return, and will report the outcome itself */
} ibnem_op;

/* The caller's header of an eager message. */
typedef struct ibnem_eager_header {
  uint64_t words[2];
} ibnem_eager_header;

typedef struct ibnem_amount {
  uint64_t messages;
  uint64_t bytes;
} ibnem_amount;

/* How a peer reaches a registered buffer. It travels as plain bytes. */
typedef struct ibnem_remote_buffer {
  uint64_t address;
  uint64_t bytes;
  uint32_t adapters; /* bit mask of those that have an rkey, the lowest first */
  uint32_t rkey[IBNEM_MAX_RKEYS];
  uint32_t token; /* the caller's to set, for read_done */
} ibnem_remote_buffer;

/* A contiguous part of a one-sided transfer. */
typedef struct ibnem_block {
  char* local;
  uint64_t remote;
  size_t bytes;
} ibnem_block;

/* Who opened a stream. */
typedef struct ibnem_caller {
  uint64_t group; /* ibnem_group_hash of its group's name */
  int rank;
  int by_connect; /* it came from ibnem_connect, with this tag */
  int tag;
} ibnem_caller;

typedef enum ibnem_binding { IBNEM_BOUND, IBNEM_BIND_LATER, IBNEM_REFUSED } ibnem_binding;

typedef struct ibnem_upcalls {
  /* A peer opened a stream. Sets the context that later upcalls get, which must not be null. */
  ibnem_binding (*bind)(void* user, ibnem_stream* stream, const ibnem_caller* caller,
                        void** context);
  /* The stream's next bytes. Each send starts a new delivery, and may span several. Eager
   * messages are never split, and a delivery that starts with one holds only such, unpadded. */
  void (*deliver)(void* context, char* data, size_t bytes);
  void (*complete)(ibnem_op* op, ibnem_status status);
  /* Writes some of a send's packed bytes, from offset on, and returns how many; 0 fails the
   * stream. It must not call libibnem. */
  size_t (*pack)(ibnem_op* op, size_t offset, void* to, size_t most);
  /* The peer has finished its get of the buffer with this token. */
  void (*read_done)(void* context, uint32_t token);
  /* The stream's last upcall, after which its handle is invalid. The cause is null if it was
   * closed by this end. */
  void (*ended)(void* context, const char* cause);

  /* The progress thread's. `enter` must not block, and returns whether it has shut out all other
   * calls until `leave`. In between, `advance` polls, and returns whether anything completed. */
  int (*enter)(void);
  int (*advance)(void);
  void (*leave)(void);
} ibnem_upcalls;

typedef struct ibnem_config {
  const char* group; /* the name of this process's group */
  int rank;
  int ranks_on_node;
  ibnem_upcalls upcalls;
  void* user;
  int rank_on_node;  /* spreads ranks over adapters */
  int needs_network; /* so a port that is down is worth waiting for */
  int shares_memory; /* with other ranks, whose messages wake no thread */
  int remote_ranks;  /* of its group, which decides whether streams begin on datagrams */
  int size;          /* of its group. With 0 it is no rank, and ibnem-info --live passes it over */
} ibnem_config;

/* Calls that take a message write the reason for a failure there. */
IBNEM_API ibnem_status ibnem_create(const ibnem_config* config, ibnem_endpoint** endpoint,
                                    char message[IBNEM_MESSAGE_SIZE]);
/* Closes all streams, waits until what was sent has arrived, and frees everything. */
IBNEM_API void ibnem_destroy(ibnem_endpoint* endpoint);

/* What a peer needs to open a stream: printable, with no spaces, '#' or '$'. */
IBNEM_API const char* ibnem_card(ibnem_endpoint* endpoint);
/* The same as of now, with as many ports as fit in size bytes. Returns 0 if none does. */
IBNEM_API int ibnem_write_card(ibnem_endpoint* endpoint, char* to, size_t size);
IBNEM_API uint64_t ibnem_group_hash(const char* group);
IBNEM_API size_t ibnem_eager_threshold(const ibnem_endpoint* endpoint);
IBNEM_API ibnem_amount ibnem_unexpected_budget(const ibnem_endpoint* endpoint);
/* "rank 3 on node17", for messages. */
IBNEM_API const char* ibnem_who(const ibnem_endpoint* endpoint);
/* Logs a sentence that has that for its subject. */
IBNEM_API void ibnem_say(const ibnem_endpoint* endpoint, const char* what);

/* A request that is not complete, or a message that none has asked for. */
typedef struct ibnem_pending {
  const char* kind; /* a literal */
  /* In its job, and in the communicator. These and the tag are negative for any, or if unknown. */
  int peer, rank, tag;
  unsigned context;
  uint64_t bytes;
  uint64_t seconds;
} ibnem_pending;
#define IBNEM_MOST_PENDING 64
/* For ibnem-info --live: some of so many. Call it once a second while inside MPI. */
IBNEM_API void ibnem_show_pending(ibnem_endpoint* endpoint, const ibnem_pending* some,
                                  size_t listed, uint64_t count);
/* Returns 0 if there is no counter of that name. Alone among these calls, it may overlap others. */
IBNEM_API int ibnem_counter(ibnem_endpoint* endpoint, const char* name, uint64_t* value);

/* The one stream between two processes, which either or both may open. It connects at its first
 * send. The rank is for messages. */
IBNEM_API ibnem_stream* ibnem_open(ibnem_endpoint* endpoint, const char* card, int rank,
                                   void* context, char message[IBNEM_MESSAGE_SIZE]);
/* A further stream, connected at once, for MPI's connect and accept. */
IBNEM_API ibnem_stream* ibnem_connect(ibnem_endpoint* endpoint, const char* card, int tag,
                                      void* context, char message[IBNEM_MESSAGE_SIZE]);
/* A process that is told when our address changes, and is asked for that of a silent peer. All
 * ranks of a job name the same few, and leave out only themselves. */
IBNEM_API void ibnem_add_name_server(ibnem_endpoint* endpoint, const char* card);
/* What the caller waits for from a peer. A dead one on datagrams looks like one that is stopped,
 * and is given up only for the sake of a send. */
typedef enum ibnem_wait { IBNEM_NO_WAIT, IBNEM_FOR_NEWS, IBNEM_FOR_ANSWER } ibnem_wait;
/* The peer is probed only while it is waited for. Returns whether it is, as it also is while a send
 * or a transfer is pending. */
IBNEM_API int ibnem_watch(ibnem_stream* stream, ibnem_wait wait);
/* Whether a transfer of that size may go by RDMA. If not, keys would be of no use. */
IBNEM_API int ibnem_offers_rdma(ibnem_stream* stream, size_t bytes);
/* Whether anything was ever sent on the stream or delivered from it. */
IBNEM_API int ibnem_carried(ibnem_stream* stream);

/* Has the peer keep a context's messages to itself. Those on their way are delivered as usual. */
IBNEM_API void ibnem_hold(ibnem_stream* stream, uint16_t context);
/* Until the next ibnem_hold, messages with this tag pass, and take those before them along. */
IBNEM_API void ibnem_want(ibnem_stream* stream, uint16_t context, int32_t tag);
IBNEM_API void ibnem_resume(ibnem_stream* stream, uint16_t context);

/* These only mark the stream; it ends in a later ibnem_poll. */
typedef enum ibnem_closing {
  IBNEM_CLOSE,  /* once what was sent has arrived */
  IBNEM_FORGET, /* the same, with no more deliver or ended upcalls */
  IBNEM_ABANDON /* at once, failing what is pending */
} ibnem_closing;
IBNEM_API void ibnem_close(ibnem_stream* stream, ibnem_closing how);

/* Sends one packet if that is possible right now, and returns whether it did. A send that is
 * reported complete arrives with no further call. */
IBNEM_API int ibnem_try_send(ibnem_stream* stream, const void* header, size_t header_bytes,
                             const void* data, size_t data_bytes);
typedef enum ibnem_sent {
  IBNEM_NOT_SENT,
  IBNEM_SENT,
  IBNEM_COALESCED /* sent, in a packet that leaves when full, at the next poll or on a timer */
} ibnem_sent;
/* The same, but in a burst the message may share a packet with others. */
IBNEM_API ibnem_sent ibnem_send_eager(ibnem_stream* stream, ibnem_eager_header header,
                                      const void* data, size_t bytes);
/* The same with one word for a header, in a packet of its own. It also declines in a burst. */
IBNEM_API int ibnem_send_short(ibnem_stream* stream, uint64_t word, const void* data, size_t bytes);
/* Returns IBNEM_OK, IBNEM_PENDING or IBNEM_FAILED. Never blocks. */
IBNEM_API ibnem_status ibnem_send(ibnem_stream* stream, ibnem_op* op);

/* For the stream's peer to read. Null if the buffer cannot be registered. */
IBNEM_API ibnem_registration* ibnem_register(ibnem_endpoint* endpoint, ibnem_stream* stream,
                                             const void* buffer, size_t bytes,
                                             ibnem_remote_buffer* remote);
IBNEM_API void ibnem_deregister(ibnem_registration* registration);
/* Reads the start of the peer's buffer. Returns IBNEM_PENDING, IBNEM_USE_COPY or IBNEM_FAILED;
 * a pending get may complete with either of the last two. */
IBNEM_API ibnem_status ibnem_get(ibnem_endpoint* endpoint, ibnem_stream* stream, ibnem_op* op,
                                 const ibnem_remote_buffer* remote, void* buffer, size_t bytes);

/* Lets the stream's peer read and write exactly the range that `remote` names, and fills in the
 * keys: none, if it cannot be registered. The registration starts as null, and serves all peers. */
IBNEM_API void ibnem_expose(ibnem_endpoint* endpoint, ibnem_stream* stream,
                            ibnem_registration** registration, ibnem_remote_buffer* remote);
typedef enum ibnem_direction { IBNEM_GET, IBNEM_PUT } ibnem_direction;
/* Reads or writes blocks of an exposed range, in any order. Once it is complete, none of its writes
 * can land any more. Returns as ibnem_get does; IBNEM_USE_COPY means that the keys are of no use.
 */
IBNEM_API ibnem_status ibnem_transfer(ibnem_endpoint* endpoint, ibnem_stream* stream, ibnem_op* op,
                                      ibnem_direction direction, const ibnem_remote_buffer* remote,
                                      const ibnem_block* blocks, size_t count);
/* Counts a put or a get that goes by copy instead. */
IBNEM_API void ibnem_count_copied(ibnem_endpoint* endpoint, size_t bytes);

/* What must go on while the caller makes no call. */
typedef enum ibnem_demand {
  IBNEM_NOTHING,
  IBNEM_ANSWERS, /* to a peer's packets, other than those of eager and short messages */
  IBNEM_EVERYTHING
} ibnem_demand;
/* Whether there is a progress thread. The first call starts it, if the settings allow. */
IBNEM_API int ibnem_start_progress(ibnem_endpoint* endpoint);
/* Call it for each new piece of work, and whenever the demand falls. */
IBNEM_API void ibnem_demand_progress(ibnem_endpoint* endpoint, ibnem_demand demand);
/* Ends the thread for good. It may overlap that thread's calls. */
IBNEM_API void ibnem_stop_progress(ibnem_endpoint* endpoint);

typedef enum ibnem_activity {
  IBNEM_BUSY,            /* the caller has had other work since its last poll */
  IBNEM_TESTING,         /* it may have work of its own before the next */
  IBNEM_WAITING,         /* it waits for an upcall */
  IBNEM_WAITING_FOR_MORE /* or for something that libibnem cannot see */
} ibnem_activity;
/* Makes progress and the upcalls that are due. After a run of polls that found nothing it yields
 * the processor, and later it returns a time to pass to ibnem_sleep instead of 0. */
IBNEM_API int64_t ibnem_poll(ibnem_endpoint* endpoint, ibnem_activity activity);
/* Polls until it has made an upcall, but for no more than some microseconds. It never yields. */
IBNEM_API void ibnem_spin(ibnem_endpoint* endpoint);
/* Ends early on a signal, or if there is something to poll. It makes no upcall, and other calls may
 * overlap it. */
IBNEM_API void ibnem_sleep(ibnem_endpoint* endpoint, int64_t nanoseconds);

#ifdef __cplusplus
}
#endif

#endif
