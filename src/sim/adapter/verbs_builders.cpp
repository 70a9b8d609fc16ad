// The ibv_wr_* calls. They gather a batch, which ibv_wr_complete posts whole or not at all.
#include "sim/adapter/objects.h"

namespace ibnem::sim {
namespace {

constexpr std::uint64_t kDatagramOps = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr std::uint64_t kReliableOps =
    kDatagramOps | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
    IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

Qp& qp_of(ibv_qp_ex* extended) {
  return *static_cast<Qp*>(&extended->qp_base);
}

ibv_qp_ex* extension_of(ibv_qp& qp) {
  return reinterpret_cast<ibv_qp_ex*>(&qp);
}

ibv_send_wr& add(ibv_qp_ex* extended, ibv_wr_opcode opcode) {
  static_assert(IBV_QP_EX_WITH_RDMA_READ == 1 << IBV_WR_RDMA_READ);
  Qp& qp = qp_of(extended);
  if ((qp.send_ops >> opcode & 1) == 0) qp.batch.refuse(EINVAL);
  return qp.batch.add(opcode, extended->wr_id, extended->wr_flags);
}

ibv_send_wr& add_rdma(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t rkey,
                      std::uint64_t address) {
  ibv_send_wr& request = add(qp, opcode);
  request.wr.rdma = {address, rkey};
  return request;
}

void start(ibv_qp_ex* extended) {
  Qp& qp = qp_of(extended);
  qp.posting_sends.enter(qp.context);
  qp.batch_lock.lock();
  qp.batch.start(qp.cap.max_send_wr - (qp.sends_posted - qp.shared->sends_freed));
}

void finish(ibv_qp_ex* extended) {
  Qp& qp = qp_of(extended);
  qp.batch_lock.unlock();
  qp.posting_sends.leave();
}

// The one mistake that post_send() could still find part of the way through a batch.
bool lacks_destination(const Qp& qp) {
  if (qp.qp_type != IBV_QPT_UD) return false;
  for (const ibv_send_wr* request = qp.batch.first(); request != nullptr; request = request->next) {
    if (request->wr.ud.ah == nullptr || request->wr.ud.ah->pd != qp.pd) return true;
  }
  return false;
}

int complete(ibv_qp_ex* extended) {
  Qp& qp = qp_of(extended);
  if (qp.batch.error() == 0 && lacks_destination(qp)) qp.batch.refuse(EINVAL);
  ibv_send_wr* bad = nullptr;
  const int error =
      qp.batch.error() != 0 ? qp.batch.error() : post_send(&qp, qp.batch.first(), &bad);
  finish(extended);
  return error;
}

void offer_operations(ibv_qp_ex& calls) {
  using std::uint32_t, std::uint64_t;
  calls.wr_send = [](ibv_qp_ex* qp) { add(qp, IBV_WR_SEND); };
  calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    add(qp, IBV_WR_SEND_WITH_IMM).imm_data = immediate;
  };
  calls.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    add_rdma(qp, IBV_WR_RDMA_READ, rkey, address);
  };
  calls.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    add_rdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
  };
  calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 immediate) {
    add_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = immediate;
  };
  calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    add(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
  };
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t term) {
    add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, term, 0, rkey};
  };
}

void offer_setters(ibv_qp_ex& calls) {
  using std::size_t, std::uint32_t;
  calls.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, std::uint64_t address, uint32_t length) {
    const ibv_sge sge{address, length, lkey};
    qp_of(qp).batch.set_gather_list({&sge, 1});
  };
  calls.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
    qp_of(qp).batch.set_gather_list({list, count});
  };
  calls.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf piece{address, length};
    qp_of(qp).batch.set_inline_data({&piece, 1});
  };
  calls.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* pieces) {
    qp_of(qp).batch.set_inline_data({pieces, count});
  };
  calls.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qp_number, uint32_t qkey) {
    if (qp->qp_base.qp_type != IBV_QPT_UD) qp_of(qp).batch.refuse(EINVAL);
    qp_of(qp).batch.set_destination(ah, qp_number, qkey);
  };
}

}  // namespace

bool offers_send_ops(ibv_qp_type type, std::uint64_t send_ops) {
  return (send_ops & ~(type == IBV_QPT_UD ? kDatagramOps : kReliableOps)) == 0;
}

bool offer_builders(Qp& qp) {
  ibv_qp_ex& calls = *extension_of(qp);
  calls.wr_start = start;
  calls.wr_complete = complete;
  calls.wr_abort = finish;
  offer_operations(calls);
  offer_setters(calls);
  return qp.batch.allocate(qp.cap);
}

IBNEM_SIM_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return static_cast<Qp*>(qp)->send_ops != 0 ? extension_of(*qp) : fail_null(EOPNOTSUPP);
}

}  // namespace ibnem::sim
