# shellcheck shell=bash disable=SC2154  # run sets the variables
# With no variable set, nodes that differ find a port, a GID, a key and an MTU that work.

falls_back_to_nothing() {
    refute job --set 1:hcas=0 2 steps
    said_once "rank 1 on $(hostname) has no usable InfiniBand or RoCE port"
}

one_node_needs_no_adapter() {
    MPIR_CVAR_NOLOCAL=0 job --hcas 0 2 steps
    MPIR_CVAR_NOLOCAL=0 refute job --hcas 0 2 dynamic spawn
    said "has no usable InfiniBand or RoCE port"
}

infiniband_among_decoys() {
    local node=(--hcas 3 --ports 1 --set '*.0:state=down' --set '*.1:link_layer=roce'
        --set '*.1:subnet=none')
    info "${node[@]}"
    [[ $(head -n 1 "$scratch/output") == "port sim2:1: InfiniBand"* ]]
    said "sim0:1: kept in reserve, since its link is down" \
        "port sim1:1: RoCE"
    carried "${node[@]}" 2 steps
}

no_subnet_manager() {
    refute info --set state=init
    said "check that a subnet manager is running"
}

# The nodes are on different subnets, so only routed v2 GIDs reach each other.
routed_gids() {
    local nodes=(--link roce --set '0:gids=v1-link,v2-link,v1-ipv4,v2-ipv4' --set 1:subnet=7
        --set '1:gids=v2-link,empty,v2-ipv4,v1-ipv4,v2-ipv6')
    info "${nodes[@]}" -- --json
    holds '.chosen[0].gid_index == 3 and .adapters[0].ports[0].gids[3].type == "RoCE v2"'
    IBNEM_SIM_HOST=1 info "${nodes[@]}" -- --json
    holds '.chosen[0].gid_index == 2 and [.adapters[0].ports[0].gids[].index] == [0, 2, 3, 4]'
    carried "${nodes[@]}" 2 steps
    refute job GID_INDEX=0 RECOVERY_TIMEOUT=1 "${nodes[@]}" 2 steps
    said "gave up on"
}

unlike_nodes() {
    # Rank 2 alone has another buffer size.
    # shellcheck disable=SC2016  # the rank's shell expands these
    printf '%s\n' '#!/bin/sh' '[ "$PMI_RANK" != 2 ] || export MPIR_CVAR_NEMESIS_IB_VBUF_SIZE=1K' \
        "exec $programs/load \"\$@\"" >"$programs/unlike"
    chmod +x "$programs/unlike"
    carried --hcas 2 --set 0:active_mtu=1024 --set 1:hcas=1 --set 3:ports=1 4 unlike all-to-all
    counters 'all(.connections == 3 and .reconnects == 0)'
}

keys_by_value() {
    local nodes=(--set '0:pkeys=0x7fff,0x8001,0x8002' --set '1:pkeys=0x7fff,0,0,0x8001,0,0x8002')
    IBNEM_SIM_HOST=1 info "${nodes[@]}" -- --json
    holds '.chosen[0].pkey_index == 3 and .adapters[0].ports[0].partitions[0].membership == "limited"'
    carried "${nodes[@]}" 2 steps
    carried PKEY=0x8002 "${nodes[@]}" 2 steps
    refute info PKEY=0x8003 "${nodes[@]}"
    said "not a member of partition 0x8003"
}

exact_names() {
    local node=(--hcas 3 --set '*.0:name=mlx5_0' --set '*.1:name=mlx5_10' --set '*.2:name=mlx5_1')
    chooses "mlx5_1:1 mlx5_1:2" DEVICES=mlx5_1 "${node[@]}"
    chooses "mlx5_0:1" DEVICES=mlx5_0:1 "${node[@]}"
    chooses "mlx5_0:2 mlx5_10:1 mlx5_10:2" "DEVICES=mlx5_0:2, mlx5_10" "${node[@]}"
    chooses "mlx5_10:1 mlx5_10:2" DEVICES=^mlx5_0,mlx5_1 "${node[@]}"
    chooses "mlx5_0:1 mlx5_0:2" DEVICES=mlx5_ib0,mlx5_0 "${node[@]}"
    carried DEVICES=mlx5_ib0,sim0 --set 0.0:name=mlx5_ib0 2 steps
    refute job DEVICES=mlx5_2 "${node[@]}" 4 load all-to-all
    said_once "there is no mlx5_2. The ports here are mlx5_0:1, mlx5_0:2, mlx5_10:1"
}

check "one node without an adapter stops the job, and is named" falls_back_to_nothing
check "a job on one node needs no adapter until it spawns" one_node_needs_no_adapter
check "InfiniBand is chosen over a dead port and stray Ethernet" infiniband_among_decoys
check "a port that no subnet manager has set up is explained" no_subnet_manager
check "each node finds its routed RoCE v2 GID" routed_gids
check "nodes agree on MTU, ports and buffer size in pairs" unlike_nodes
check "the partition key is chosen by value" keys_by_value
check "DEVICES matches whole names, and a miss lists them" exact_names
