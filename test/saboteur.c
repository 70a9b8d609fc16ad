#define _GNU_SOURCE
#include "saboteur.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pthread.h>

#define MOST_PAIRS 4096

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_qp* pairs[MOST_PAIRS];
static unsigned count;

int ibv_modify_qp(struct ibv_qp* pair, struct ibv_qp_attr* attributes, int mask) {
  __typeof__(ibv_modify_qp)* real = (__typeof__(real))dlsym(RTLD_NEXT, "ibv_modify_qp");
  pthread_mutex_lock(&guard);
  const int status = real(pair, attributes, mask);
  if (pair->qp_type == IBV_QPT_RC && (mask & IBV_QP_STATE) != 0) {
    for (unsigned i = 0; i < count; ++i) {
      if (pairs[i] == pair) pairs[i] = pairs[--count];
    }
    if (status == 0 && attributes->qp_state == IBV_QPS_RTS && count < MOST_PAIRS) {
      pairs[count++] = pair;
    }
  }
  pthread_mutex_unlock(&guard);
  return status;
}

int ibv_destroy_qp(struct ibv_qp* pair) {
  __typeof__(ibv_destroy_qp)* real = (__typeof__(real))dlsym(RTLD_NEXT, "ibv_destroy_qp");
  pthread_mutex_lock(&guard);
  for (unsigned i = 0; i < count; ++i) {
    if (pairs[i] == pair) pairs[i] = pairs[--count];
  }
  pthread_mutex_unlock(&guard);
  return real(pair);
}

/* The caller holds the guard. */
static int break_pair(unsigned index) {
  __typeof__(ibv_modify_qp)* real = (__typeof__(real))dlsym(RTLD_NEXT, "ibv_modify_qp");
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
  const int broken = real(pairs[index], &attributes, IBV_QP_STATE) == 0;
  pairs[index] = pairs[--count];
  return broken;
}

int break_a_pair(unsigned choice) {
  pthread_mutex_lock(&guard);
  const int broken = count > 0 && break_pair(choice % count);
  pthread_mutex_unlock(&guard);
  return broken;
}

int break_all_pairs(void) {
  int broken = 0;
  pthread_mutex_lock(&guard);
  while (count > 0) broken += break_pair(0);
  pthread_mutex_unlock(&guard);
  return broken;
}

struct ibv_qp* a_connected_pair(void) {
  pthread_mutex_lock(&guard);
  struct ibv_qp* pair = count > 0 ? pairs[0] : NULL;
  pthread_mutex_unlock(&guard);
  return pair;
}
