/* Counts a process's verbs objects from outside the library, on any adapter. A program that links
 * census.c, with -rdynamic, sees every one that libibverbs makes for it. */
#ifndef TEST_CENSUS_H
#define TEST_CENSUS_H

#include <infiniband/verbs.h>
#include <stddef.h>

typedef struct {
  long reliable_pairs;
  long address_handles;
  long regions;
  long registered_bytes;
  long registered_bytes_peak;
  struct ibv_qp_cap reliable_pair_size; /* of the latest */
} Census;

Census take_census(void);
int is_registered(const void* address);

/* From now on, `hook` is called before and after each post to a reliable pair's send queue. Call it
 * before the first pair is made. */
void watch_posts(void (*hook)(void));

#endif
