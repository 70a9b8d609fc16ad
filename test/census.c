#define _GNU_SOURCE
#include "census.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#undef ibv_reg_mr
#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))
#define MOST_REGIONS 16384

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static Census census;
static struct ibv_mr* regions[MOST_REGIONS];
static void (*post_hook)(void);
static struct ibv_qp* (*real_create_qp_ex)(struct ibv_context*, struct ibv_qp_init_attr_ex*);
static int (*real_post_send)(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);

static long place_of(const struct ibv_mr* region) {
  long place = 0;
  while (place < census.regions && regions[place] != region) ++place;
  return place;
}

/* One of the two verbs that register may call the other, so a region can be seen twice. */
static struct ibv_mr* add_region(struct ibv_mr* region) {
  pthread_mutex_lock(&guard);
  if (region != NULL && place_of(region) == census.regions) {
    if (census.regions == MOST_REGIONS) abort();
    regions[census.regions++] = region;
    census.registered_bytes += (long)region->length;
    if (census.registered_bytes > census.registered_bytes_peak) {
      census.registered_bytes_peak = census.registered_bytes;
    }
  }
  pthread_mutex_unlock(&guard);
  return region;
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* start, size_t bytes, int access) {
  return add_region(REAL(ibv_reg_mr)(domain, start, bytes, access));
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* start, size_t bytes, uint64_t iova,
                                unsigned access) {
  return add_region(REAL(ibv_reg_mr_iova2)(domain, start, bytes, iova, access));
}

int ibv_dereg_mr(struct ibv_mr* region) {
  pthread_mutex_lock(&guard);
  const long place = place_of(region);
  if (place == census.regions) abort();
  census.registered_bytes -= (long)region->length;
  regions[place] = regions[--census.regions];
  pthread_mutex_unlock(&guard);
  return REAL(ibv_dereg_mr)(region);
}

static void count(long* objects, long change) {
  pthread_mutex_lock(&guard);
  *objects += change;
  pthread_mutex_unlock(&guard);
}

static int post_send(struct ibv_qp* pair, struct ibv_send_wr* request, struct ibv_send_wr** bad) {
  if (pair->qp_type == IBV_QPT_RC) post_hook();
  const int status = real_post_send(pair, request, bad);
  if (pair->qp_type == IBV_QPT_RC) post_hook();
  return status;
}

static struct ibv_qp* add_pair(struct ibv_qp* pair, const struct ibv_qp_cap* size) {
  if (pair == NULL) return NULL;
  pthread_mutex_lock(&guard);
  if (post_hook != NULL && pair->context->ops.post_send != post_send) {
    real_post_send = pair->context->ops.post_send;
    pair->context->ops.post_send = post_send;
  }
  if (pair->qp_type == IBV_QPT_RC) {
    ++census.reliable_pairs;
    census.reliable_pair_size = *size;
  }
  pthread_mutex_unlock(&guard);
  return pair;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* domain, struct ibv_qp_init_attr* attributes) {
  return add_pair(REAL(ibv_create_qp)(domain, attributes), &attributes->cap);
}

static struct ibv_qp* create_qp_ex(struct ibv_context* context,
                                   struct ibv_qp_init_attr_ex* attributes) {
  return add_pair(real_create_qp_ex(context, attributes), &attributes->cap);
}

/* ibv_create_qp_ex is inline, and calls the provider through the context. */
struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  struct verbs_context* provider = verbs_get_ctx_op(context, create_qp_ex);
  if (provider != NULL && provider->create_qp_ex != create_qp_ex) {
    real_create_qp_ex = provider->create_qp_ex;
    provider->create_qp_ex = create_qp_ex;
  }
  return REAL(ibv_alloc_pd)(context);
}

int ibv_destroy_qp(struct ibv_qp* pair) {
  if (pair->qp_type == IBV_QPT_RC) count(&census.reliable_pairs, -1);
  return REAL(ibv_destroy_qp)(pair);
}

struct ibv_ah* ibv_create_ah(struct ibv_pd* domain, struct ibv_ah_attr* attributes) {
  struct ibv_ah* handle = REAL(ibv_create_ah)(domain, attributes);
  if (handle != NULL) count(&census.address_handles, 1);
  return handle;
}

int ibv_destroy_ah(struct ibv_ah* handle) {
  count(&census.address_handles, -1);
  return REAL(ibv_destroy_ah)(handle);
}

Census take_census(void) {
  pthread_mutex_lock(&guard);
  const Census now = census;
  pthread_mutex_unlock(&guard);
  return now;
}

int is_registered(const void* address) {
  int found = 0;
  pthread_mutex_lock(&guard);
  for (long i = 0; i < census.regions; ++i) {
    found |= (uintptr_t)address - (uintptr_t)regions[i]->addr < regions[i]->length;
  }
  pthread_mutex_unlock(&guard);
  return found;
}

void watch_posts(void (*hook)(void)) {
  post_hook = hook;
}
