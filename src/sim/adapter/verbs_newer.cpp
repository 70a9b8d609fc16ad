// Verbs that rdma-core added between versions 44 and 65, none of which the adapter offers. A
// program may bring a newer libibverbs than the one built against, so verbs.h may or may not
// declare them, and only the linker sees their names here. The arguments are left out: all are
// ignored, and the caller cleans up after them.
#include <cerrno>

#define REFUSE(type, name, result)                                             \
  __attribute__((visibility("default"))) type name##_refused() __asm__(#name); \
  type name##_refused() {                                                      \
    errno = EOPNOTSUPP;                                                        \
    return result;                                                             \
  }

REFUSE(int, ibv_query_port_speed, EOPNOTSUPP)
REFUSE(void*, ibv_reg_mr_ex, nullptr)
REFUSE(int, ibv_dm_export_dmabuf_fd, -1)

REFUSE(void*, ibv_alloc_dmah, nullptr)
REFUSE(int, ibv_dealloc_dmah, EOPNOTSUPP)

REFUSE(void*, ibv_alloc_buf, nullptr)
REFUSE(void*, ibv_reg_buf_mr, nullptr)
REFUSE(int, ibv_export_buf_dmabuf_fd, -1)
REFUSE(void, ibv_free_buf, )

REFUSE(int, _ibv_query_comp_cntr_caps, EOPNOTSUPP)
REFUSE(void*, ibv_create_comp_cntr, nullptr)
REFUSE(int, ibv_destroy_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_qp_attach_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_set_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_set_err_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_inc_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_inc_err_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_read_comp_cntr, EOPNOTSUPP)
REFUSE(int, ibv_read_err_comp_cntr, EOPNOTSUPP)
