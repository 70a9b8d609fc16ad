/* Makefile.mk has this included in ch3's file of queues, which keeps their ends to itself. Should a
 * release rename them, the compiler finds these aliases undefined. */
struct MPIR_Request;

#define IB_QUEUE_END(ours, theirs) \
  extern struct MPIR_Request* ours __attribute__((alias(#theirs), visibility("hidden")))

IB_QUEUE_END(MPID_nem_ib_posted, recvq_posted_head);
IB_QUEUE_END(MPID_nem_ib_posted_tail, recvq_posted_tail);
IB_QUEUE_END(MPID_nem_ib_unexpected, recvq_unexpected_head);
IB_QUEUE_END(MPID_nem_ib_unexpected_tail, recvq_unexpected_tail);
