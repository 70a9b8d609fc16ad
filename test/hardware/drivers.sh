# shellcheck shell=bash disable=SC2154  # run sets the variables
# What drivers refuse or lack.

passes_over_unfit_adapters() {
    carried --preset mixed-vendors 2 steps
    mostly_on '.hca == 2'
}

no_srq() {
    carried DEVICES=irdma0 --preset mixed-vendors "$@" 3 traffic 30 0
    counters 'all(.datagrams_sent >= .packets_sent and .rdma_bytes > 0)'
    report '.adapters | all(.largest_srq == 0)'
}

no_srq_and_faults() {
    no_srq --fault port-down:host=1,after=1000,for=50ms --fault qp-error:rate=10%,times=5
    report '.faults["port-down"] == 1 and .faults["qp-error"] > 0'
}

# Each of these faults makes a rank start its datagram pair again.
no_reset() {
    carried --preset connectx --set qp_reset=0 --set pkeys=0x7fff,0x8001 \
        --fault pkey-change:host=1,after=100 --fault port-down:host=1,after=300,for=50ms \
        2 traffic 100 0
    report '.faults["pkey-change"] == 1 and .faults["port-down"] == 1'
}

removed_adapter() {
    carried --preset twin-fabrics --fault hca-remove:host=1,hca=0,after=100 2 traffic 100 0
    report '.faults["hca-remove"] == 1'
    counters 'all(.peers_lost == 0)'
}

# ibnem's threads would meet in the provider, so it must not run with the provider's locks off.
single_threaded_provider() {
    MLX5_SINGLE_THREADED=1 carried --preset connectx 2 steps
    report '.adapters | all(.single_threaded_opens == 0)'
}

# The send queues for 15 peers take under a quarter of the first limit, and half of the second.
queues_under_a_low_limit() {
    carried --preset connectx --set memlock=2M 16 traffic 1 0
    counters 'all(.connections_recycled == 0)'
    carried --preset connectx --set memlock=1M 16 load all-to-all
}

no_second_path() {
    "$prefix/bin/ibnem-sim" --preset connectx -- "$prefix/bin/ibnem-info" --check >"$scratch/output"
    cat "$scratch/output"
    grep -iE 'migration.*no (second|alternate) path' "$scratch/output"
}

check "a driver that refuses inline data in silence is used" carried --preset broadcom 2 steps
check "adapters with no UD or no SRQ give way to one that has both" passes_over_unfit_adapters
check "an adapter with no SRQ takes packets by datagram, and large messages by RDMA" no_srq
check "and outlives faults" no_srq_and_faults
check "a driver that cannot reset a pair outlives faults" no_reset
check "a job outlives the removal of an adapter" removed_adapter
check "MLX5_SINGLE_THREADED does not reach ibnem's queues" single_threaded_provider
check "queues find room under a low locked-memory limit" queues_under_a_low_limit
check "--check says that a one-port adapter has no second path" no_second_path
