# shellcheck shell=bash disable=SC2154  # run sets the variables
# What speed on hardware depends on, as far as counts can show it.

relaxed_ordering() {
    carried REGCACHE_SIZE=0 --preset connectx --hcas 1 2 load large
    report '.adapters | all(.regions >= 200 and .relaxed_regions >= 0.9 * .regions)'
    carried --preset connectx --hcas 1 2 load all-to-all
    report '.adapters | all(.relaxed_regions > 0)'
    carried RELAXED_ORDERING=off --preset connectx --hcas 1 2 steps
    report '.adapters | all(.regions > 0 and .relaxed_regions == 0)'
}

# pairs_for SPEED CONDITION: one pair reads under 40 GB/s.
pairs_for() {
    carried --preset connectx --hcas 1 --set "active_speed=$1" 2 load large
    report ".ports[0].sending_pairs $2"
}

both_members_of_a_bond() {
    carried --preset bond 2 load large
    report '.ports[0] | (.member_bytes_sent | min) > .bytes_sent / 4'
}

uncabled_twin_costs_nothing() {
    local alone
    carried --preset connectx --hcas 1 2 steps
    alone=$(jq '.adapters[0].largest_srq' "$scratch/report.json")
    carried --preset connectx 2 steps
    report ".adapters[0].largest_srq == $alone"
    report '.adapters | map(select(.hca == 1)) | all(.regions == 0 and .receives_posted == 0)'
}

uncabled_twin_is_not_polled() {
    local queries='[.adapters[] | select(.hca == 1) | .port_queries] | add // 0' at_start
    carried --preset connectx 2 traffic 1 0
    at_start=$(jq "$queries" "$scratch/report.json")
    carried --preset connectx 2 traffic 1 1.5
    report "$queries | . <= $at_start + 2"
}

twin_is_cabled_later() {
    carried --preset connectx --set '*.1:state=active' --fault port-down:hca=1,for=1s \
        --fault port-down:hca=0,at=1500ms 2 traffic 1 2
    report '.ports | map(select(.hca == 1)) | length == 2 and all(.sending_pairs > 0)'
}

small_send_queues() {
    carried --preset connectx --hcas 1 2 steps
    report '.adapters | all(.largest_send_queue_bytes | . > 0 and . <= 32768)'
}

congested_fabrics() {
    carried --preset bond 2 steps
    report '.adapters | all((.ack_timeouts | min) >= 18 and .traffic_classes == [106])'
    carried ACK_TIMEOUT=12 TRAFFIC_CLASS=0 --preset bond 2 steps
    report '.adapters | all(.ack_timeouts == [12] and .traffic_classes == [0])'
}

interrupts_are_spread() {
    carried --preset connectx --ranks-per-host 8 8 load all-to-all
    report '.adapters[0].comp_vectors | length >= 4'
}

# stays_asleep RANKS SECONDS
stays_asleep() {
    carried --preset connectx "$1" wakeups "$2"
    awk -v most=$((2 * $2)) '/^(away|waiting|polling) / && $2 >= 0 && $2 < most { ++quiet }
        END { exit quiet != 3 }' "$scratch/output"
}

check "buffers are registered with relaxed ordering" relaxed_ordering
check "an HDR port is read through one pair" pairs_for hdr '== 1'
check "an NDR port is read through two pairs or more" pairs_for ndr '>= 2'
check "an XDR port is read through three pairs or more" pairs_for xdr '>= 3'
check "both members of a bond carry a large message" both_members_of_a_bond
check "an uncabled twin takes no buffers" uncabled_twin_costs_nothing
check "an uncabled twin is not polled" uncabled_twin_is_not_polled
check "a twin that is cabled later takes over" twin_is_cabled_later
check "a send queue takes at most 32 KiB on mlx5" small_send_queues
check "the time-out and traffic class suit a congested fabric" congested_fabrics
check "a node's ranks spread over the completion vectors" interrupts_are_spread
check "an idle rank wakes under twice a second" stays_asleep 3 3
[[ ! $full ]] || check "an idle rank with many peers wakes no more often" stays_asleep 16 12
