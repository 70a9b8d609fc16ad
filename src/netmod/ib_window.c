/* Windows and their keys. A region of a window is registered when a peer first asks for its keys,
 * so a window costs nothing for members that never meet. docs/protocol.md has the packets. */
#include "ib_impl.h"

#include <search.h>

/* For one target. Only a dynamic window needs more than one. */
#define MOST_KEYS 64

typedef struct {
  uint64_t address, bytes;
  ibnem_registration* registration;
  unsigned char* holders; /* of a dynamic window: a bit for each rank that has had the keys */
} region;

enum { ASK, KEYS, REVOKE };

/* An ibnem_remote_buffer follows. */
typedef union {
  MPIDI_CH3_Pkt_t any;
  struct {
    MPIDI_CH3_Pkt_type_t type;
    uint32_t kind;
    MPI_Win window; /* the receiver's */
    MPI_Win senders_window;
    int32_t rank; /* the sender's */
  } keys;
} key_packet;

static MPID_nem_ib_window_t* windows;
static MPID_nem_ib_window_t* latest;
static int (*nemesis_free_window)(MPIR_Win** window);

MPID_nem_ib_window_t* MPID_nem_ib_find_window(MPI_Win handle) {
  if (latest == NULL || latest->handle != handle) HASH_FIND_INT(windows, &handle, latest);
  return latest;
}

/* Regions that overlap are equal. */
static int compare_regions(const void* left, const void* right) {
  const region* a = left;
  const region* b = right;
  return a->address + a->bytes <= b->address ? -1 : b->address + b->bytes <= a->address;
}

static region* find_region(MPID_nem_ib_window_t* window, uint64_t address) {
  region** found =
      tfind(&(region){.address = address, .bytes = 1}, &window->regions, compare_regions);
  return found != NULL ? *found : NULL;
}

/* Memory that is not added, for want of memory or because it overlaps, is reached by copy. */
static void add_region(MPID_nem_ib_window_t* window, const void* base, MPI_Aint bytes) {
  region* added = bytes > 0 ? MPL_malloc(sizeof *added, MPL_MEM_RMA) : NULL;
  if (added == NULL) return;
  *added = (region){.address = (uintptr_t)base, .bytes = bytes};
  region** place = tsearch(added, &window->regions, compare_regions);
  if (place == NULL || *place != added) MPL_free(added);
}

static void remove_region(MPID_nem_ib_window_t* window, region* unwanted) {
  tdelete(unwanted, &window->regions, compare_regions);
  ibnem_deregister(unwanted->registration);
  MPL_free(unwanted->holders);
  MPL_free(unwanted);
}

static void remove_regions(MPID_nem_ib_window_t* window) {
  while (window->regions != NULL) remove_region(window, *(region**)window->regions);
}

static void free_window(MPID_nem_ib_window_t* window) {
  remove_regions(window);
  for (int rank = 0; window->targets != NULL && rank < window->size; ++rank) {
    if (window->targets[rank] != NULL) MPL_free(window->targets[rank]->keys);
    MPL_free(window->targets[rank]);
  }
  HASH_DEL(windows, window);
  latest = NULL;
  MPL_free(window->targets);
  MPL_free(window);
  MPID_nem_ib_end_work(IBNEM_ANSWERS);
}

/* ch3 calls this between the barrier of MPI_Win_free and the release of the memory. */
static int window_freed(MPIR_Win** mpich) {
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window((*mpich)->handle);
  if (window != NULL) free_window(window);
  if ((*mpich)->create_flavor == MPI_WIN_FLAVOR_ALLOCATE &&
      MPID_nem_ib_free_shared((*mpich)->base)) {
    (*mpich)->base = NULL;
  }
  return nemesis_free_window != NULL ? nemesis_free_window(mpich) : MPI_SUCCESS;
}

int MPID_nem_ib_window_created(MPIR_Win* mpich, MPIR_Info* info) {
  const int size = mpich->comm_ptr->local_size;
  if (MPIDI_CH3U_Win_hooks.win_free != window_freed) {
    nemesis_free_window = MPIDI_CH3U_Win_hooks.win_free;
    MPIDI_CH3U_Win_hooks.win_free = window_freed;
  }
  if (MPID_nem_ib_endpoint != NULL && size > 1) {
    MPID_nem_ib_window_t* window = MPL_malloc(sizeof *window, MPL_MEM_RMA);
    if (window == NULL) return MPID_nem_ib_error(MPI_ERR_NO_MEM, "no memory for a window");
    *window = (MPID_nem_ib_window_t){.mpich = mpich, .handle = mpich->handle, .size = size};
    HASH_ADD_INT(windows, handle, window, MPL_MEM_RMA);
    MPID_nem_ib_begin_work(IBNEM_ANSWERS);
  }
  return MPID_Win_set_info(mpich, info);
}

void MPID_nem_ib_close_windows(void) {
  for (MPID_nem_ib_window_t* window = windows; window != NULL; window = window->hh.next) {
    remove_regions(window);
  }
}

void MPID_nem_ib_free_windows(void) {
  while (windows != NULL) free_window(windows);
  MPID_nem_ib_free_spare_page();
}

MPID_nem_ib_target_t* MPID_nem_ib_add_target(MPID_nem_ib_window_t* window, int rank) {
  if (window->targets == NULL)
    window->targets = MPL_calloc(window->size, sizeof(void*), MPL_MEM_RMA);
  if (window->targets == NULL) return NULL;
  MPID_nem_ib_target_t* target = MPL_malloc(sizeof *target, MPL_MEM_RMA);
  ibnem_remote_buffer* keys = MPL_malloc(sizeof *keys, MPL_MEM_RMA);
  if (target == NULL || keys == NULL) {
    MPL_free(target);
    MPL_free(keys);
    return NULL;
  }
  *target = (MPID_nem_ib_target_t){.window = window, .rank = rank, .keys = keys};
  MPIDI_Comm_get_vc(window->mpich->comm_ptr, rank, &target->vc);
  return window->targets[rank] = target;
}

static bool contains(uint64_t start, uint64_t size, uint64_t address, uint64_t bytes) {
  return address >= start && bytes <= size && address - start <= size - bytes;
}

ibnem_remote_buffer* MPID_nem_ib_find_keys(const MPID_nem_ib_target_t* target, uint64_t address,
                                           uint64_t bytes) {
  for (ibnem_remote_buffer* keys = target->keys; keys < target->keys + target->key_count; ++keys) {
    if (contains(keys->address, keys->bytes, address, bytes)) return keys;
  }
  return NULL;
}

void MPID_nem_ib_forget_keys(MPID_nem_ib_target_t* target, ibnem_remote_buffer* keys) {
  --target->key_count;
  memmove(keys, keys + 1, (target->keys + target->key_count - keys) * sizeof *keys);
}

/* There is always room for one, if need be in the place of the oldest. */
static void keep_keys(MPID_nem_ib_target_t* target, ibnem_remote_buffer keys) {
  ibnem_remote_buffer* more =
      target->key_count < MOST_KEYS
          ? MPL_realloc(target->keys, (target->key_count + 1) * sizeof keys, MPL_MEM_RMA)
          : NULL;
  if (more != NULL) target->keys = more;
  if (more != NULL || target->key_count == 0) ++target->key_count;
  memmove(target->keys + 1, target->keys, (target->key_count - 1) * sizeof keys);
  target->keys[0] = keys;
}

/* Only once the window is made. A peer that is further on may ask for keys before that. */
static MPI_Win handle_at(const MPID_nem_ib_window_t* window, int rank) {
  return window->mpich->basic_info_table[rank].win_handle;
}

static int send_key_packet(const MPID_nem_ib_window_t* window, int rank, MPI_Win its_handle,
                           int kind, const ibnem_remote_buffer* remote) {
  MPIDI_VC_t* vc = NULL;
  key_packet packet;
  memset(&packet, 0, sizeof packet);
  packet.keys.type = MPIDI_NEM_PKT_NETMOD;
  packet.keys.kind = kind;
  packet.keys.window = its_handle;
  packet.keys.senders_window = window->handle;
  packet.keys.rank = window->mpich->comm_ptr->rank;
  MPIDI_Comm_get_vc_set_active(window->mpich->comm_ptr, rank, &vc);
  return MPID_nem_ib_send_own(vc, &packet.any, remote);
}

int MPID_nem_ib_ask_for_keys(MPID_nem_ib_target_t* target, uint64_t address, uint64_t bytes) {
  if (target->asked) return MPI_SUCCESS;
  const int mpi_errno =
      send_key_packet(target->window, target->rank, handle_at(target->window, target->rank), ASK,
                      &(ibnem_remote_buffer){.address = address, .bytes = bytes});
  target->asked = mpi_errno == MPI_SUCCESS;
  ib_vc(target->vc)->keys_asked += target->asked;
  MPID_nem_ib_list(target->vc);
  return mpi_errno;
}

/* A range that lies in no one region gets no keys. */
static ibnem_remote_buffer expose(MPID_nem_ib_window_t* window, MPIDI_VC_t* vc, int rank,
                                  ibnem_remote_buffer wanted) {
  const bool dynamic = window->mpich->create_flavor == MPI_WIN_FLAVOR_DYNAMIC;
  if (!dynamic && window->regions == NULL)
    add_region(window, window->mpich->base, window->mpich->size);
  region* found = find_region(window, wanted.address);
  if (found == NULL || !contains(found->address, found->bytes, wanted.address, wanted.bytes) ||
      ib_vc(vc)->stream == NULL) {
    return wanted;
  }
  if (dynamic && found->holders == NULL) {
    found->holders = MPL_calloc(window->size / CHAR_BIT + 1, 1, MPL_MEM_RMA);
  }
  if (found->holders != NULL) found->holders[rank / CHAR_BIT] |= 1U << rank % CHAR_BIT;
  ibnem_remote_buffer keys = {.address = found->address, .bytes = found->bytes};
  ibnem_expose(MPID_nem_ib_endpoint, ib_vc(vc)->stream, &found->registration, &keys);
  return keys;
}

void MPID_nem_ib_on_key_packet(MPIDI_VC_t* vc, const char* data, size_t bytes) {
  key_packet packet;
  ibnem_remote_buffer remote;
  if (bytes != sizeof packet + sizeof remote) return;
  memcpy(&packet, data, sizeof packet);
  memcpy(&remote, data + sizeof packet, sizeof remote);
  if (packet.keys.kind == KEYS) --ib_vc(vc)->keys_asked;
  /* A revocation may come after its window was freed. */
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(packet.keys.window);
  const int rank = packet.keys.rank;
  if (window == NULL || rank < 0 || rank >= window->size) return;
  MPID_nem_ib_target_t* target = window->targets != NULL ? window->targets[rank] : NULL;

  if (packet.keys.kind == ASK) {
    const ibnem_remote_buffer keys = expose(window, vc, rank, remote);
    MPID_nem_ib_defer_error(send_key_packet(window, rank, packet.keys.senders_window, KEYS, &keys));
  } else if (target != NULL && packet.keys.kind == KEYS) {
    keep_keys(target, remote);
    target->asked = false;
  } else if (target != NULL) {
    for (ibnem_remote_buffer* keys; (keys = MPID_nem_ib_find_keys(target, remote.address, 1));) {
      MPID_nem_ib_forget_keys(target, keys);
    }
  }
  MPIDI_CH3_Progress_signal_completion();
}

IB_HOOKED(MPID_Win_attach);
IB_HOOKED(MPID_Win_detach);

int MPID_Win_attach(MPIR_Win* mpich, void* base, MPI_Aint bytes) {
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(mpich->handle);
  if (window != NULL && mpich->create_flavor == MPI_WIN_FLAVOR_DYNAMIC)
    add_region(window, base, bytes);
  return stock_MPID_Win_attach(mpich, base, bytes);
}

/* The keys die here and now. A peer that uses them before it hears of that breaks a queue pair, and
 * asks again. */
int MPID_Win_detach(MPIR_Win* mpich, const void* base) {
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(mpich->handle);
  const bool dynamic = mpich->create_flavor == MPI_WIN_FLAVOR_DYNAMIC;
  region* found = window != NULL && dynamic ? find_region(window, (uintptr_t)base) : NULL;
  if (found != NULL && found->address == (uintptr_t)base) {
    const ibnem_remote_buffer range = {.address = found->address, .bytes = found->bytes};
    for (int rank = 0; found->holders != NULL && rank < window->size; ++rank) {
      if ((found->holders[rank / CHAR_BIT] >> rank % CHAR_BIT & 1) == 0) continue;
      MPID_nem_ib_defer_error(
          send_key_packet(window, rank, handle_at(window, rank), REVOKE, &range));
    }
    remove_region(window, found);
  }
  return stock_MPID_Win_detach(mpich, base);
}
