// Preloaded into Open MPI. Its openib module sets alt_port_num but not the port in the alternate's
// address vector, and Linux, like the adapter, refuses the two when they differ. This copies the
// one field across, so that the rest of its path migration can be run against the adapter.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int mask) {
  int (*next)(struct ibv_qp*, struct ibv_qp_attr*, int) = dlsym(RTLD_NEXT, "ibv_modify_qp");
  if (mask & IBV_QP_ALT_PATH) attr->alt_ah_attr.port_num = attr->alt_port_num;
  return next(qp, attr, mask);
}
