// What the responder's adapter does with a request: check its rights, and move the data.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

enum class Direction { kToResponder, kFromResponder };

Reply refuse(QueuePair& responder, ibv_event_type event, ibv_wc_status status) {
  responder.fail(event);
  return Reply::error(status);
}

Reply copy_failed(QueuePair& responder) {
  static std::atomic<bool> explained{false};
  if (errno == ESRCH) return {Reply::kSilence};
  if (errno == EFAULT) {
    warn(
        "a transfer with process %d met registered memory that is now unmapped or protected. "
        "Deregister memory before releasing it.",
        responder.process->pid);
    return refuse(responder, IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
  }
  if (!explained.exchange(true)) {
    warn(
        "cannot reach the memory of process %d: %s. The adapter needs process_vm_readv: "
        "kernel.yama.ptrace_scope at most 1, and no seccomp rule against it.",
        responder.process->pid, std::strerror(errno));
  }
  return {Reply::kSilence};
}

// Through the kernel even within one process, so that a bad address is an error and not a crash.
Reply copy(QueuePair& responder, Direction direction, const Segments& local,
           const Segments& remote) {
  const long call =
      direction == Direction::kToResponder ? SYS_process_vm_writev : SYS_process_vm_readv;
  // One call moves at most 2 GiB less a page.
  for (std::uint64_t done = 0; done < local.bytes;) {
    const Segments here = local.slice(done, local.bytes);
    const Segments there = remote.slice(done, here.bytes);
    const long moved = syscall(call, responder.process->pid, here.pieces.data(), here.count,
                               there.pieces.data(), there.count, 0);
    if (moved <= 0) return copy_failed(responder);
    done += moved;
  }
  return {Reply::kDone};
}

Reply claim_receive(QueuePair& responder, const Work& work) {
  if (responder.receiving) return {Reply::kDone};
  // The responder was reset in the middle of this message.
  if (work.done != 0) return {Reply::kSilence};
  responder.receiving = responder.receives->take(responder.receive);
  if (responder.receiving) return {Reply::kDone};
  return {Reply::kNotReady, responder.connection.min_rnr_timer};
}

Completion arrival_of(const QueuePair& responder, const Work& work, ibv_wc_opcode opcode) {
  const Path& path = responder.primary();
  return {.byte_len = static_cast<std::uint32_t>(work.length),
          .imm_data = work.has_immediate() ? work.request->imm_data : 0,
          .sequence_or_source = responder.connection.dest_qp,
          .slid = path.address.dlid,
          .opcode = static_cast<std::uint8_t>(opcode),
          .wc_flags = static_cast<std::uint8_t>(work.has_immediate() ? IBV_WC_WITH_IMM : 0),
          .sl = path.address.sl,
          .dlid_path_bits = path.address.src_path_bits};
}

CompletionQueue::Added complete_receive(QueuePair& responder, Completion& completion,
                                        bool solicited, const Segments* payload) {
  completion.wr_id = responder.receive.wr_id;
  completion.qp_index = responder.index;
  const auto added = responder.recv_cq->add(completion, solicited, payload);
  responder.receiving = added == CompletionQueue::Added::kNoRoomForPayload;
  if (added == CompletionQueue::Added::kBroken) responder.fail(IBV_EVENT_QP_FATAL);
  return added;
}

Reply reply_to(CompletionQueue::Added added) {
  return added == CompletionQueue::Added::kYes ? Reply{Reply::kDone}
                                               : Reply::error(IBV_WC_REM_OP_ERR);
}

Reply reject_receive(QueuePair& responder, ibv_wc_status local, ibv_wc_status remote) {
  responder.fail_receive(local);
  responder.fail();
  return Reply::error(remote);
}

// A transfer of no bytes needs no key.
Reply check_access(QueuePair& responder, std::uint32_t right, std::uint32_t rkey,
                   std::uint64_t address, std::uint64_t length, Segments& remote) {
  if ((responder.connection.access & right) == 0) {
    return refuse(responder, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
  }
  if (length != 0 &&
      !translate(rkey ^ Region::kRemoteBit, responder.pd, right, address, length, remote)) {
    return refuse(responder, IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
  }
  return {Reply::kDone};
}

Reply respond_to_send(QueuePair& responder, const Work& work, const Segments& piece) {
  if (const Reply reply = claim_receive(responder, work); reply.kind != Reply::kDone) return reply;
  Completion completion = arrival_of(responder, work, IBV_WC_RECV);
  return fill_receive(responder, piece, work.done, completion, work.has_flag(IBV_SEND_SOLICITED));
}

Reply respond_to_rdma(QueuePair& responder, const Work& work, const Segments& piece) {
  const bool reads = work.fetches();
  const auto& target = work.request->wr.rdma;
  Segments remote;
  Reply reply = check_access(responder, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
                             target.rkey, target.remote_addr, work.length, remote);
  if (reply.kind == Reply::kDone && work.has_immediate()) reply = claim_receive(responder, work);
  if (reply.kind != Reply::kDone) return reply;
  reply = copy(responder, reads ? Direction::kFromResponder : Direction::kToResponder, piece,
               remote.slice(work.done, piece.bytes));
  if (reply.kind != Reply::kDone || !work.has_immediate() ||
      work.done + piece.bytes < work.length) {
    return reply;
  }
  Completion completion = arrival_of(responder, work, IBV_WC_RECV_RDMA_WITH_IMM);
  return reply_to(
      complete_receive(responder, completion, work.has_flag(IBV_SEND_SOLICITED), nullptr));
}

Reply respond_to_atomic(QueuePair& responder, const Work& work, const Segments& result) {
  const auto& operands = work.request->wr.atomic;
  if (operands.remote_addr % sizeof(std::uint64_t) != 0) {
    return refuse(responder, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
  }
  Segments remote;
  Reply reply = check_access(responder, IBV_ACCESS_REMOTE_ATOMIC, operands.rkey,
                             operands.remote_addr, work.length, remote);
  if (reply.kind != Reply::kDone) return reply;
  std::uint64_t value = 0;
  Segments scratch;
  scratch.add(handle_of(&value), sizeof value);
  const Guard guard(responder.adapter->atomics);
  reply = copy(responder, Direction::kFromResponder, scratch, remote);
  if (reply.kind != Reply::kDone) return reply;
  const auto* bytes = reinterpret_cast<const std::byte*>(&value);
  for (const iovec& part : std::span(result.pieces).first(result.count)) {
    std::memcpy(part.iov_base, bytes, part.iov_len);
    bytes += part.iov_len;
  }
  const bool adds = work.opcode() == IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (!adds && value != operands.compare_add) return reply;
  value = adds ? value + operands.compare_add : operands.swap;
  return copy(responder, Direction::kToResponder, scratch, remote);
}

Reply respond_to_piece(QueuePair& responder, const Work& work, const Segments& piece) {
  if (work.is_send()) return respond_to_send(responder, work, piece);
  return work.is_atomic() ? respond_to_atomic(responder, work, piece)
                          : respond_to_rdma(responder, work, piece);
}

}  // namespace

Reply fill_receive(QueuePair& responder, const Segments& piece, std::uint64_t offset,
                   Completion& completion, bool solicited) {
  const Receive& receive = responder.receive;
  Segments buffer;
  if (!translate({receive.sges.data(), receive.num_sge}, responder.receives->pd,
                 IBV_ACCESS_LOCAL_WRITE, buffer)) {
    return reject_receive(responder, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
  }
  const std::uint32_t length = completion.byte_len;
  if (length > buffer.bytes) {
    return reject_receive(responder, IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
  }
  if (length != 0 && piece.bytes == length && length <= CompletionQueue::kMaxPayload &&
      length <= buffer.pieces[0].iov_len) {
    completion.payload_target = handle_of(buffer.pieces[0].iov_base);
    const auto added = complete_receive(responder, completion, solicited, &piece);
    if (added != CompletionQueue::Added::kNoRoomForPayload) return reply_to(added);
    completion.payload_target = 0;
  }
  const Reply reply =
      copy(responder, Direction::kToResponder, piece, buffer.slice(offset, piece.bytes));
  if (reply.kind != Reply::kDone || offset + piece.bytes < length) return reply;
  return reply_to(complete_receive(responder, completion, solicited, nullptr));
}

Reply respond(QueuePair& responder, Work& work, const Segments& local, std::uint64_t limit) {
  if (work.done == 0 && limit >= work.length) return respond_to_piece(responder, work, local);
  const Segments piece = local.slice(work.done, limit);
  const Reply reply = respond_to_piece(responder, work, piece);
  if (reply.kind != Reply::kDone) return reply;
  work.done += piece.bytes;
  work.timeouts = 0;
  return {work.done < work.length ? Reply::kMore : Reply::kDone};
}

}  // namespace ibnem::sim
