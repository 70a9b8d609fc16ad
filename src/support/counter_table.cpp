#include <array>

#include "support/counters.h"

namespace ibnem {
namespace {

constexpr auto kCounters = std::to_array<Counter>({
    {"packets_sent", &Counters::packets_sent, "Data packets sent, replays aside."},
    {"packets_received", &Counters::packets_received, "Data packets accepted."},
    {"messages_coalesced", &Counters::messages_coalesced,
     "Messages that went in an earlier message's packet."},
    {"acks_sent", &Counters::acks_sent, "Bare acknowledgements sent."},
    {"datagrams_sent", &Counters::datagrams_sent,
     "Datagrams that carried packets or parts of them, resends aside."},
    {"datagrams_resent", &Counters::datagrams_resent, "Those that were lost, and sent again."},
    {"datagram_probes", &Counters::datagram_probes,
     "Empty datagrams that asked for an overdue acknowledgement, or for a sign of life."},
    {"senders_held", &Counters::senders_held,
     "Times that a sender was held back because too many messages were unexpected."},
    {"idle_sleeps", &Counters::idle_sleeps, "Times that the waiting application was put to sleep."},
    {"credit_stalls", &Counters::credit_stalls, "Times that sends to a peer waited for a credit."},
    {"vbuf_stalls", &Counters::vbuf_stalls, "Times that sends to a peer waited for a buffer."},
    {"replayed_packets", &Counters::replayed_packets, "Packets sent again on a new queue pair."},
    {"packets_rejected", &Counters::packets_rejected,
     "Packets dropped as malformed, repeated, out of order or from a retired queue pair."},
    {"rdma_bytes", &Counters::rdma_bytes, "Bytes that this process fetched by RDMA read."},
    {"rdma_reads", &Counters::rdma_reads, "RDMA reads that fetched them."},
    {"rdma_writes", &Counters::rdma_writes, "RDMA writes that carried this process's puts."},
    {"writes_fenced", &Counters::writes_fenced,
     "RDMA writes that failed, and waited until the peer had destroyed their queue pair."},
    {"rma_rdma_bytes", &Counters::rma_rdma_bytes,
     "Bytes of this process's puts and gets that went by RDMA."},
    {"rma_copied_bytes", &Counters::rma_copied_bytes,
     "Bytes of its puts and gets to other nodes that went by copy."},
    {"progress_wakeups", &Counters::progress_wakeups, "Times that the progress thread woke up."},
    {"copy_fallbacks", &Counters::copy_fallbacks,
     "Large messages into contiguous buffers that had to be copied instead of read."},
    {"srq_limit_events", &Counters::srq_limit_events, "Times that an SRQ fell below its limit."},
    {"srq_fill", &Counters::srq_fill, "Fill level now, of the fullest SRQ.", Counter::kLevel},
    {"srq_fill_peak", &Counters::srq_fill_peak, "Highest fill level of any SRQ.", Counter::kLevel},
    {"srq_posted", &Counters::srq_posted, "Receives posted now, on the fullest SRQ.",
     Counter::kLevel},
    {"srq_posted_peak", &Counters::srq_posted_peak, "Most receives ever posted on one SRQ.",
     Counter::kLevel},
    {"pinned_bytes", &Counters::pinned_bytes, "ibnem's own pinned buffers now, not the user's.",
     Counter::kLevel},
    {"pinned_bytes_peak", &Counters::pinned_bytes_peak, "The most that they ever were.",
     Counter::kLevel},
    {"regcache_hits", &Counters::regcache_hits, "User buffers found already registered."},
    {"regcache_misses", &Counters::regcache_misses, "User buffers that were not."},
    {"regcache_invalidations", &Counters::regcache_invalidations,
     "Registrations dropped because their memory was released."},
    {"connections", &Counters::connections, "Streams that were connected to a peer."},
    {"connections_recycled", &Counters::connections_recycled,
     "Queue pairs given up to a busier peer, or because the adapter was short of them."},
    {"pairs_earned", &Counters::pairs_earned,
     "Times that a stream on datagrams was given a place among the RC_MAX."},
    {"rc_peers_peak", &Counters::rc_peers_peak, "The most peers that had such a place at once.",
     Counter::kLevel},
    {"rail_connections", &Counters::rail_connections,
     "Further queue pairs connected for striping."},
    {"queue_pairs", &Counters::queue_pairs, "Queue pairs that exist now, handshake pairs included.",
     Counter::kLevel},
    {"handshake_retries", &Counters::handshake_retries, "Handshake datagrams sent again."},
    {"handshakes_refused", &Counters::handshakes_refused,
     "Datagrams refused for a wrong key, version or format."},
    {"reconnects", &Counters::reconnects, "Streams resumed on a new queue pair after a fault."},
    {"path_migrations", &Counters::path_migrations,
     "Queue pairs that moved to their alternate path."},
    {"path_rearms", &Counters::path_rearms, "Alternate paths loaded and confirmed as armed."},
    {"path_returns", &Counters::path_returns,
     "Moves back to a port that was repaired, or on to a faster one."},
    {"peers_lost", &Counters::peers_lost, "Streams given up."},
    {"async_events", &Counters::async_events, "Asynchronous events that the adapters raised."},
    {"adapter_resets", &Counters::adapter_resets,
     "Times that an adapter's queues were rebuilt after an error."},
});
static_assert(kCounters.size() * sizeof(std::uint64_t) == sizeof(Counters));

}  // namespace

std::span<const Counter> counter_table() {
  return kCounters;
}

}  // namespace ibnem
