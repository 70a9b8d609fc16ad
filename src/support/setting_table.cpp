#include <array>

#include "support/settings.h"

namespace ibnem {
namespace {

using Choice = Setting::Choice;
using Number = Setting::Number;
constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr std::uint64_t kGiB = 1024 * kMiB;

constexpr auto kSettings = std::to_array<Setting>({
    {"DEVICES", &Settings::devices, "",
     "Adapters or ports to use, such as mlx5_0 or mlx5_0:1,mlx5_1:1. A leading ^ excludes the "
     "list. Empty: every port, and each pair of ranks takes the fastest that reach each other."},
    {"PORT", Number{&Settings::port, 1, 255}, "auto",
     "Use only the port with this number on each adapter."},
    {"MAX_ADAPTERS", Number{&Settings::max_adapters, 1, 16}, "16",
     "The most adapters that one process uses, the fastest first. One message is striped over at "
     "most four."},
    {"MAX_PORTS", Number{&Settings::max_ports, 1, 8}, "8",
     "The most ports that one process uses on each adapter."},
    {"NEAREST_FIRST", &Settings::nearest_first, "on",
     "Each rank starts with the adapter nearest its cores, and ranks take turns among equally near "
     "ones. off: adapters of equal speed keep the kernel's order."},
    {"GID_INDEX", Number{&Settings::gid_index, 0, 255}, "auto",
     "GID table entry to use. auto takes one that reaches the peer: RoCE v2 over IPv4 if it can, "
     "then routed v2 over IPv6, then the rest."},
    {"PKEY", Number{&Settings::pkey, 1, 0xffff}, "auto",
     "Partition key to use, by value. auto takes the first key with full membership."},
    {"MTU", Choice{&Settings::mtu, "auto,256,512,1024,2048,4096"}, "auto",
     "Largest path MTU. Two processes use the smallest of their ports' and their settings."},
    {"SERVICE_LEVEL", Number{&Settings::service_level, 0, 15}, "0",
     "Service level of all traffic."},
    {"TRAFFIC_CLASS", Number{&Settings::traffic_class, 0, 255}, "auto",
     "Traffic class of routed packets. On RoCE v2 it is four times the DSCP that selects the "
     "switches' lossless queue. auto is 106 on RoCE, which is DSCP 26 with ECN, and 0 on "
     "InfiniBand."},
    {"SRQ_SIZE", Number{&Settings::srq_size, 2, 65536}, "128",
     "Receives that each adapter's shared receive queue holds at first, and when traffic is "
     "light."},
    {"SRQ_LIMIT", Number{&Settings::srq_limit, 1, 65535}, "auto",
     "With fewer receives posted than this, the fill level doubles. auto is a quarter of "
     "SRQ_SIZE."},
    {"SRQ_MAX_SIZE", Number{&Settings::srq_max_size, 2, 65536}, "4096",
     "Capacity of each shared receive queue. The adapter and PINNED_MAX may lower it."},
    {"VBUF_SIZE", Number{&Settings::vbuf_size, 256, kMiB, true}, "8320",
     "Size of a packet buffer, headers included. Two processes use the smaller of their sizes."},
    {"EAGER_THRESHOLD", Number{&Settings::eager_threshold, 0, kGiB, true}, "16K",
     "Longer messages wait for their receive and move by RDMA read."},
    {"CREDITS", Number{&Settings::credits, 1, 4096}, "64",
     "Packets in flight to one peer, up to a quarter of the send buffers that PINNED_MAX allows."},
    {"COALESCE", &Settings::coalesce, "on",
     "The small messages of a burst share packets. The last may then leave half a millisecond "
     "late."},
    {"UNEXPECTED_MAX_SIZE", Number{&Settings::unexpected_max_size, kKiB, 1024 * kGiB, true}, "128M",
     "With more bytes than this from other nodes waiting for their receives, a rank holds back the "
     "senders that add to them."},
    {"UNEXPECTED_MAX_COUNT", Number{&Settings::unexpected_max_count, 1, 200000}, "100000",
     "The same, with more messages than this."},
    {"IDLE_SLEEP", &Settings::idle_sleep, "on",
     "A rank that has waited for 20 ms, or for 1 ms where ranks outnumber cores, sleeps. off: it "
     "keeps polling."},
    {"PROGRESS", &Settings::progress, "on",
     "While the program is outside MPI, a sleeping thread answers one-sided operations and "
     "advances large messages, partitions and non-blocking collectives."},
    {"PINNED_MAX", Number{&Settings::pinned_max, 16 * kKiB, 1024 * kGiB, true}, "auto",
     "Cap on ibnem's own pinned buffers, over all adapters. auto is 16 MiB, or half the "
     "locked-memory limit if that is less; with several adapters, a smaller part of it."},
    {"REGCACHE_SIZE", Number{&Settings::regcache_size, 0, 1024 * kGiB, true}, "auto",
     "Application memory that may stay registered between messages; 0 switches the cache off. auto "
     "is 1 GiB, or a quarter of the locked-memory limit if that is less and binds the process."},
    {"RELAXED_ORDERING", &Settings::relaxed_ordering, "on",
     "Lets the adapter reorder its PCIe transfers within a message, which some processors need for "
     "full bandwidth."},
    {"RC_MAX", Number{&Settings::rc_max, 0, 32768}, "auto",
     "The most peers to which a rank holds RC queue pairs; the others are reached by datagrams. "
     "auto is 4,096 over the node's ranks, from 16 to 512. The adapter may lower it. 0: datagrams "
     "alone."},
    {"QPS_PER_PORT", Number{&Settings::qps_per_port, 1, 4}, "auto",
     "Queue pairs on each port over which a large message is striped. auto is one for every 280 "
     "Gb/s or part of it, on each member of a bond."},
    {"APM", &Settings::apm, "on", "Automatic path migration, wherever a second path exists."},
    {"APM_TEST_INTERVAL", Number{&Settings::apm_test_interval, 0, 1000000000}, "0",
     "To test a fabric, force a path migration after every so many packets to a peer. 0 is never."},
    {"RECONNECT_TEST_INTERVAL", Number{&Settings::reconnect_test_interval, 0, 1000000000}, "0",
     "The same with a reconnect, in place of that migration. No link is blamed for it."},
    {"ACK_TIMEOUT", Number{&Settings::ack_timeout, 1, 31}, "auto",
     "The adapter resends after 4.096 microseconds times two to this power. auto is 18, about a "
     "second, or as little as 14 if the retries would take over a quarter of RECOVERY_TIMEOUT."},
    {"RETRY_COUNT", Number{&Settings::retry_count, 0, 7}, "6",
     "Resends after which the adapter calls a path dead. With 7, Soft-RoCE never does."},
    {"RECOVERY_TIMEOUT", Number{&Settings::recovery_timeout, 1, 1000000}, "60",
     "Seconds that a peer may stay unreachable before its requests fail."},
    {"STATS_DIR", &Settings::stats_dir, "",
     "Folder in which each process keeps its counters, as JSON. %j stands for the job's id, %u for "
     "the user, %d for the date and %% for a percent sign."},
    {"STATS_INTERVAL", Number{&Settings::stats_interval, 0, 86400}, "10",
     "Seconds until the counter file is first written. Later writes back off. 0 writes only at the "
     "end."},
    {"SYSLOG", &Settings::syslog, "off", "Copies each line of the log to syslog."},
    {"MIN_GIGABITS", Number{&Settings::min_gigabits, 0, 65535}, "0",
     "ibnem-info --check warns of an active port that is slower than so many Gb/s."},
    {"VERBOSE", &Settings::verbose, "off",
     "Rank 0 prints the ports, paths and modes chosen, and why."},
    {"SITE_FILE", &Settings::site_file, "",
     "File of settings, which the environment overrides. Empty: etc/ibnem.conf in ibnem's prefix, "
     "if it exists."},
});

}  // namespace

std::span<const Setting> setting_table() {
  return kSettings;
}

}  // namespace ibnem
