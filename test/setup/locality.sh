# shellcheck shell=bash disable=SC2154  # run sets the variables
# topology.xml has two packages of two memory nodes, with one processor each:
#   package 0: processor 0 with sim1, and 2 with sim0     package 1: 1 with sim2 and sim3, and 3

four_adapters=(--hcas 4 --ports 1)

# bound_to PROCESSORS COMMAND...
bound_to() {
    export HWLOC_XMLFILE=$here/topology.xml HWLOC_THISSYSTEM=1
    taskset -pc "$1" $BASHPID >/dev/null
    "${@:2}"
}

nearest_first() {
    bound_to 0 chooses "sim1:1 sim0:1 sim2:1 sim3:1" "${four_adapters[@]}"
    bound_to 1 chooses "sim2:1 sim3:1 sim0:1 sim1:1" "${four_adapters[@]}"
    bound_to 1 chooses "sim2:1" MAX_ADAPTERS=1 "${four_adapters[@]}"
    bound_to 0 chooses "sim0:1 sim2:1 sim3:1 sim1:1" "${four_adapters[@]}" --set '*.1:state=down'
    bound_to 0,1 chooses "sim0:1 sim1:1 sim2:1 sim3:1" "${four_adapters[@]}"
}

separate_networks() {
    bound_to 1 chooses "sim0:1 sim1:1 sim2:1 sim3:1" NEAREST_FIRST=off "${four_adapters[@]}"
    bound_to 1 chooses "sim2:1 sim3:1 sim0:1 sim1:1" "${four_adapters[@]}" --link roce \
        --set '*.2:subnet=1'
    bound_to 1 chooses "sim0:1 sim2:1 sim3:1 sim1:1" "${four_adapters[@]}" \
        --set '*.0:active_speed=hdr'
}

threads_and_buffers_stay_near() {
    bound_to 0,1 carried DEVICES=sim2 "${four_adapters[@]}" 2 placement
    grep -x "rank: 0 1" "$scratch/output"
    grep -x "service: 1" "$scratch/output"
    said "near node 0: 0"
    bound_to 1 carried DEVICES=sim1 "${four_adapters[@]}" 2 placement
    grep -x "rank: 1" "$scratch/output"
    grep -x "service: 0" "$scratch/output"
    [[ ! -e /proc/self/numa_maps ]] || grep "near node 0: [1-9]" "$scratch/output"
}

# Two nodes of two ranks. Every rank has a host of its own in the adapter's report.
in_two_nodes() { MPIR_CVAR_NOLOCAL=0 MPIR_CVAR_NUM_CLIQUES=2 carried "$@" 4 load all-to-all; }

ranks_take_turns() {
    in_two_nodes MAX_ADAPTERS=1 --hcas 2 --ports 1
    jq --exit-status '[.ports[] | select(.bytes_sent > 0) | [.host, .hca]]
        == [[0, 0], [1, 0], [2, 1], [3, 1]]' "$scratch/report.json"
}

if taskset -c 0 true 2>/dev/null && taskset -c 1 true 2>/dev/null; then
    check "a rank starts with the adapter nearest its cores" nearest_first
    check "also on separate networks, unless another is faster or that is off" separate_networks
    check "service threads and buffers stay near their adapter" threads_and_buffers_stay_near
else
    skip "locality: processors 0 and 1 are not both available"
fi
check "the ranks of a node spread over equally near adapters" ranks_take_turns
check "and still connect where two planes look like one network" \
    in_two_nodes --hcas 2 --ports 1 --set '*.1:subnet=1'
