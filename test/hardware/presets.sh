# shellcheck shell=bash disable=SC2154  # run sets the variables
# Every preset, with no variable set: checked traffic among 16 ranks on two hosts.

# Each preset's fastest network that works, in Gb/s, and how many ports a host has on it.
declare -A fastest=([connectx]=200 [gpu-ib]=400 [gpu-roce]=400 [twin-fabrics]=200 [broadcom]=100
    [bond]=100 [cloud-vm]=200 [xdr]=800 [mixed-vendors]=100)
declare -A rails=([gpu-ib]=8 [gpu-roce]=8 [twin-fabrics]=2 [mixed-vendors]=2)

# In fewer rounds a rail's share is luck: it depends on how soon each pair's rails connect.
clean() {
    local speed=${fastest[$1]}
    carried --preset "$1" --ranks-per-host 8 16 traffic 8 0
    counters 'all(.peers_lost == 0)'
    mostly_on ".gbps == $speed"
    # A rail counts if it has a quarter of its even share, which handshakes alone never reach.
    report "[.ports[] | select(.gbps == $speed)] | group_by(.host) | length == 2 and all(
        (map(.bytes_sent) | add / 4 / ${rails[$1]-1}) as \$least |
        map(select(.bytes_sent > \$least)) | length == ${rails[$1]-1})"
}

# chaotic PRESET SEED: with no alternate path, each path that dies costs the default 7.5 s.
chaotic() {
    job_limit=600 carried --preset "$1" --ranks-per-host 8 --fault chaos --seed "$2" 16 traffic 2 1
    report '.faults["qp-error"] > 0 and .faults.delay > 0'
    counters 'sum(.reconnects) > 0 and all(.peers_lost == 0)'
}

for preset in $("$prefix/bin/ibnem-sim" --list-presets | cut -d ' ' -f 1); do
    check "16 ranks on $preset use all of its fastest network" clean "$preset"
    if [[ $full || $preset == gpu-ib || $preset == bond ]]; then
        check "16 ranks on $preset outlive chaos" chaotic "$preset" 1
    fi
    for seed in ${full:+2 3}; do
        check "16 ranks on $preset outlive chaos with seed $seed" chaotic "$preset" "$seed"
    done
done
