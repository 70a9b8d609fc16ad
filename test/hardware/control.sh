# shellcheck shell=bash disable=SC2154  # run sets the variables
# Connecting, where address resolution blocks, firmware is slow, and ranks share an adapter.

# Slow firmware delays the answers, which tempts a rank to try the other rail's address. There that
# blocks for longer than a peer may stay silent.
unrouted_rails() {
    carried RECOVERY_TIMEOUT=10 --preset gpu-roce --hcas 2 --ranks-per-host 8 \
        --set command_time=2ms --set resolve_timeout=11s 16 load all-to-all
    counters 'all(.connections == 15 and .peers_lost == 0)'
}

handles_are_reused() {
    carried --preset bond --fault qp-error:every=100ops,times=20 2 traffic 200 0
    counters 'sum(.reconnects) >= 10'
    report '.adapters | all(.address_handles <= 4)'
}

# A resolution outlasts the job here, so whatever waits behind one never ends. maint/contacts has
# the times. Rank 0 aborts the job when it is done, and so there are no counters.
living_go_on() {
    job_limit=30 job --preset bond --set resolve_timeout=1000s "$@" || true
    said "the living went on"
    report '[.ports[] | select(.host != 1 and .sending_pairs > 0)] | length == 4'
}

dead_host() {
    living_go_on --set 1:isolated=1 5 contacts dead-host
    report '.adapters[0].blocked_resolutions > 0'
}

dying_host() {
    living_go_on --fault port-down:host=1,after=100 5 contacts dying-host
    report '.faults["port-down"] == 1'
}

# few_spare_pairs RANKS COMMAND_TIME: each rank needs one pair for each peer.
few_spare_pairs() {
    carried --hcas 4 --ports 1 --lmc 0 --set "command_time=$2" --ranks-per-host "$1" \
        "$1" load all-to-all
    report "[.adapters[].rc_pairs] | add <= 1.1 * $1 * ($1 - 1)"
}

# The adapter needs over twice RECOVERY_TIMEOUT to connect all the pairs.
queueing_is_not_silence() {
    carried RECOVERY_TIMEOUT=2 --preset connectx --hcas 1 --set command_time=20ms \
        --ranks-per-host 8 8 load all-to-all
    report '.adapters[0].commands * 0.02 > 4'
    counters 'all(.peers_lost == 0)'
}

pairs_are_shared() {
    carried --preset connectx --set max_qp=64 --ranks-per-host 8 16 load all-to-all
    report '.adapters | all(.refused_pairs == 0)'
}

new_numbers_after_a_reset() {
    carried --preset connectx --fault hca-fatal:host=1,hca=0,after=100,for=100ms 3 traffic 30 0
    report '.faults["hca-fatal"] == 1'
    counters '.[1].adapter_resets > 0 and all(.peers_lost == 0)'
}

check "an all-to-all on two unrouted rails loses nobody" unrouted_rails
check "reconnecting makes no new address handles" handles_are_reused
check "a dead RoCE host holds up no other" dead_host
check "a RoCE host that dies holds up no other" dying_host
check "slow firmware causes no spare queue pairs" few_spare_pairs 16 2ms
check "a node's ranks share its queue pairs" pairs_are_shared
check "a rank is found again when a reset has renumbered its pairs" new_numbers_after_a_reset
if [[ $full ]]; then
    check "32 ranks on four adapters make no spare queue pairs" few_spare_pairs 32 350us
    check "a rank's own queueing does not count against its peers" queueing_is_not_silence
fi
