// The verbs that the adapter does not offer. Each must be refused here: the real library would take
// the adapter's objects for its own, and crash.
#include "sim/adapter/objects.h"

namespace ibnem::sim {

IBNEM_SIM_EXPORT int ibv_attach_mcast(ibv_qp*, const ibv_gid*, std::uint16_t) {
  return fail_with(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT int ibv_detach_mcast(ibv_qp*, const ibv_gid*, std::uint16_t) {
  return fail_with(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT int ibv_rereg_mr(ibv_mr*, int, ibv_pd*, void*, std::size_t, int) {
  errno = EOPNOTSUPP;
  return IBV_REREG_MR_ERR_INPUT;
}

IBNEM_SIM_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int,
                                           int) {
  return fail_null(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT ibv_context* ibv_import_device(int) {
  return fail_null(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT ibv_pd* ibv_import_pd(ibv_context*, std::uint32_t) {
  return fail_null(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT ibv_mr* ibv_import_mr(ibv_pd*, std::uint32_t) {
  return fail_null(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT ibv_dm* ibv_import_dm(ibv_context*, std::uint32_t) {
  return fail_null(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT void ibv_unimport_pd(ibv_pd*) {}
IBNEM_SIM_EXPORT void ibv_unimport_mr(ibv_mr*) {}
IBNEM_SIM_EXPORT void ibv_unimport_dm(ibv_dm*) {}

IBNEM_SIM_EXPORT int ibv_query_ece(ibv_qp*, ibv_ece*) {
  return fail_with(EOPNOTSUPP);
}

IBNEM_SIM_EXPORT int ibv_set_ece(ibv_qp*, ibv_ece*) {
  return fail_with(EOPNOTSUPP);
}

// The kernel copies a message's bytes in any order.
IBNEM_SIM_EXPORT int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, std::uint32_t) {
  return 0;
}

IBNEM_SIM_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*,
                                                 std::uint8_t[ETHERNET_LL_SIZE], std::uint16_t*) {
  return -fail_with(EOPNOTSUPP);
}

}  // namespace ibnem::sim
