# shellcheck shell=bash disable=SC2154  # run-faults sets the variables
# Streams that run on datagrams, and their changes to and from RC queue pairs.

# by_datagrams ARGUMENT...
by_datagrams() {
    carried RC_MAX=0 "$@"
    counters 'all(.datagrams_sent > 0 and .rdma_bytes + .rma_rdma_bytes == 0)'
    report '.adapters | all(.rc_pairs == 0)'
}

lossy_datagrams() {
    by_datagrams "$@" --fault ud-drop:rate=10% --fault ud-duplicate:rate=10% \
        --fault ud-delay:rate=10% 3 traffic 6 0
    report '.faults | [.["ud-drop", "ud-duplicate", "ud-delay"]] | min > 100'
    counters 'all(.datagrams_resent > 0 and .packets_rejected > 0 and .peers_lost == 0)'
}

# datagrams_outlive FAULT ARGUMENT...
datagrams_outlive() {
    by_datagrams --fault "$@" 2 traffic 100 0
    report ".faults[\"${1%%:*}\"] > 0"
    counters 'sum(.reconnects) > 0'
}

# Each rank computes for longer than a peer may be unreachable.
slow_on_datagrams() {
    by_datagrams RECOVERY_TIMEOUT=1 PINNED_MAX=256K 3 dead_peer slow
    counters 'sum(.peers_lost + .reconnects) == 0'
}

sends_to_a_killed_peer_fail() {
    mpiexec_option=-disable-auto-cleanup job RC_MAX=0 RECOVERY_TIMEOUT=2 2 dead_peer killed-receiver || :
    grep 'the survivors went on' "$scratch/output"
    counters '.[0] | .peers_lost == 1 and .datagrams_sent > 0'
}

first_messages_need_no_pair() {
    carried 20 dense first-alltoall
    counters 'all(.connections == 19 and .datagrams_sent > 0)'
    report '.adapters | all(.rc_pairs == 0)'
}

pairs_are_earned() {
    carried RC_MAX=2 18 traffic 3 0
    counters 'all(.rc_peers_peak <= 2 and .datagrams_sent > 0) and sum(.rdma_bytes) > 0'
    counters 'sum(.pairs_earned) > 0'
}

one_pair_under_chaos() {
    carried RC_MAX=1 ACK_TIMEOUT=8 --fault chaos --seed "$1" 4 traffic 20 0
    counters 'all(.rc_peers_peak <= 1 and .datagrams_resent > 0) and sum(.reconnects) > 0'
}

exact_with_one_pair() {
    ROUNDS=100 carried RC_MAX=1 ACK_TIMEOUT=8 --fault chaos 4 one_sided exact
    counters 'sum(.rma_rdma_bytes) > 0 and sum(.rma_copied_bytes) > 0 and sum(.reconnects) > 0'
}

# The probes of RC queue pairs are the only RDMA reads here.
probes_follow_waits() {
    carried APM=off RECOVERY_TIMEOUT=1 2 patience wildcard-wait
    report '.operations.rdma_read <= 2' # the last messages may each wait for a moment
    carried APM=off RECOVERY_TIMEOUT=1 2 patience named-wait
    report '.operations.rdma_read > 2'
}

check "datagrams carry messages of all sizes" by_datagrams 3 traffic 20 0
check "at the smallest MTU, on RoCE" by_datagrams MTU=256 --link roce 2 traffic 5 0
check "and with tiny pools" by_datagrams PINNED_MAX=192K VBUF_SIZE=2K CREDITS=2 SRQ_SIZE=4 \
    SRQ_MAX_SIZE=16 4 traffic 3 0
check "and puts and gets" by_datagrams 2 one_sided large-blocks
check "a tenth of the datagrams each is lost, repeated and late" lossy_datagrams
check "datagrams outlive a port" datagrams_outlive port-down:host=1,port=1,after=2000
check "and an adapter" datagrams_outlive hca-fatal:host=1,hca=0,after=2000 "${no_migration[@]}"
check "and their SRQ" datagrams_outlive srq-error:host=1,after=2000
check "a rank that is slow to take datagrams is not dead" slow_on_datagrams
check "a send fails if its receiver dies after taking its first datagram" sends_to_a_killed_peer_fail
check "the first all-to-all of a large job makes no RC queue pair" first_messages_need_no_pair
check "its busiest streams earn the few that there are" pairs_are_earned
check "one-sided operations are exact by copy and by RDMA at once" exact_with_one_pair
check "only a peer that is waited for is probed" probes_follow_waits
for ((seed = 1; seed <= seeds / 3; seed++)); do
    check "chaos with one RC queue pair, seed $seed" one_pair_under_chaos "$seed"
done
