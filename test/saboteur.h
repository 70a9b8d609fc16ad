/* Breaks queue pairs from outside the library, on any adapter. A program that links saboteur.c,
 * with -rdynamic, sees every pair that libibverbs makes for it. */
#ifndef TEST_SABOTEUR_H
#define TEST_SABOTEUR_H

#ifdef __cplusplus
extern "C" {
#endif

/* Moves one of the process's connected reliable pairs to the error state: the one at `choice`
 * modulo their number. Returns 0 if there is none. */
int break_a_pair(unsigned choice);
/* Breaks them all before the library can answer the first fault. Returns their number. */
int break_all_pairs(void);
/* One of those pairs, or null. */
struct ibv_qp* a_connected_pair(void);

#ifdef __cplusplus
}
#endif

#endif
