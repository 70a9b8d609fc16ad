# shellcheck shell=bash disable=SC2154  # run sets the variables
# Two nodes find the ports and addresses that reach each other, and prefer the fastest.

connects() { carried "$@" 2 contacts first-contact; }

fast_ports_listed_last() {
    carried --preset gpu-ib 2 load large
    mostly_on '.gbps == 400'
}

fastest_of_those_shared() {
    carried --preset gpu-ib --set 1:hcas=4 2 load large
    mostly_on '.gbps == 200'
}

fast_ethernet_beside_slow_infiniband() {
    carried --hcas 2 --ports 1 --set '*.0:active_speed=fdr' --set '*.1:link_layer=roce' \
        --set '*.1:active_speed=ndr' 2 load large
    mostly_on '.link_layer == "roce"'
}

dead_ends_first() {
    connects --hcas 16 --ports 1 --set isolated=1 --set '*.15:isolated=0'
    mostly_on '.hca == 15'
}

# The odd hosts are cabled the other way round, so a LID sent into the wrong twin finds a stranger.
crossed_twins() {
    local host cables=()
    for host in 1 3; do cables+=(--set "$host.0:subnet=1" --set "$host.1:subnet=0"); done
    carried --preset twin-fabrics --ranks-per-host 2 "${cables[@]}" 8 traffic 1 0
    counters 'all(.connections == 7 and .peers_lost == 0)'
}

nothing_shared() {
    local status=0
    job_limit=20 job RECOVERY_TIMEOUT=1000 --set 1:link_layer=roce 2 steps || status=$?
    # These two are timeout's.
    ((status != 0 && status != 124 && status != 137))
    said InfiniBand RoCE
}

opens_only_what_is_named() {
    carried DEVICES=mlx5_4 --preset gpu-ib 2 steps
    report '[.adapters[].name] == ["mlx5_4", "mlx5_4"]'
}

connects_in_layout() {
    random_layout "$1"
    echo "ibnem-sim ${layout[*]}"
    connects "${layout[@]}"
}

check "fast ports carry the traffic though they are listed last" fast_ports_listed_last
check "a node without the fastest network is reached on the next" fastest_of_those_shared
check "fast Ethernet is preferred to slow InfiniBand" fast_ethernet_beside_slow_infiniband
check "the one port that leads somewhere is found behind fifteen" dead_ends_first
check "strangers on a twin fabric end no job" crossed_twins
check "a node with RoCE v1 alone is reached" connects --preset bond --set 1:gids=v1-link,v1-ipv4
check "a node with IPv6 alone is reached" connects --preset bond \
    --set 0:gids=v2-link,v2-ipv4,v2-ipv6 --set 1:gids=v2-ipv6
check "a node without InfiniBand is reached over Ethernet" connects --hcas 2 --ports 1 \
    --set '*.0:link_layer=roce' --set 1:hcas=1
check "the VLAN that two nodes share is found" connects --preset bond \
    --set 0:gids=v2-ipv4,v2-ipv4@7,v2-ipv4@8 --set 1:gids=v2-ipv4@9,v2-ipv4@8
check "a node behind an InfiniBand router is reached" connects --set router=1 --set 1:subnet=1 \
    --set 0:gid_prefix=0xfec0000000000000 --set 1:gid_prefix=0xfec0000000000001
check "nodes that share no network are told so at once" nothing_shared
check "only the adapters that DEVICES names are opened" opens_only_what_is_named
# Layout 23 has a node of 16 adapters and 32 ports.
for seed in $(if [[ $full ]]; then seq 100; else seq 6 && echo 23; fi); do
    check "unlike nodes connect in layout $seed" connects_in_layout "$seed"
done
