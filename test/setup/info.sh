# shellcheck shell=bash disable=SC2154  # run sets the variables
# ibnem-info, and the pages that repeat what the tools print.

describes_the_node() {
    MV2_SRQ_SIZE=64 MV2_CPU_MAPPING=0 info DEVICES=sim0:2 REGCACHE_SIZE=0 --set max_qp=99 -- --json
    holds '.passed_over == [{port: "sim0:1", reason: "DEVICES leaves it out"}]
        and .adapters[0].limits.max_qp == 99 and .path_migration.available
        and (.registration_cache.available | not) and .unused == ["MV2_CPU_MAPPING"]
        and (.settings | [.DEVICES, .SRQ_SIZE, .CREDITS] | map(.value, .origin))
            == ["sim0:2", "environment", "64", "MV2_SRQ_SIZE", "64", "default"]
        and (.settings | all(.help != ""))'
    info --link roce
    said "path migration: off, because" "address ::ffff:10." "CREDITS = 64 (default)"
    refute info CREDITS=lots --hcas 0 -- --json
    holds '.chosen == [] and (.errors | length) == 2'
}

healthy_node() {
    info --hcas 2 --set '*.1.2:state=down' -- --check
    said "ok       port sim1:1: a send and an RDMA read" "warning  port sim1:2: its link is down"
    info --link roce --fault delay -- --check --json
    holds .healthy
}

weak_links() {
    info --set '*.0.2:active_speed=qdr' --set '*.0.1:noisy=1' -- --check
    said "warning  port sim0:2: it runs at 40 Gb/s, and sim0:1 runs at 100" \
        "warning  port sim0:1: its symbol_error rose from"
    info --ports 1 --set active_width=1x --set active_speed=sdr -- --check
    said "warning  port sim0:1: it runs at 2 Gb/s"
    info MIN_GIGABITS=200 -- --check
    said "it runs at 100 Gb/s, and MIN_GIGABITS asks for 200"
    info MIN_GIGABITS=25 --preset gpu-ib -- --check
    refute said "it runs at"
}

warns_of_mvapich_variables() {
    MV2_CPU_MAPPING=0 MVP_USE_SHMEM_COLL=0 MV2_SRQ_SIZE=64 carried 3 load all-to-all
    said_once "ignores MVAPICH's"
    said MV2_CPU_MAPPING MVP_USE_SHMEM_COLL
    refute said MV2_SRQ_SIZE
}

# unfit WORDS ARGUMENT...
unfit() {
    refute info "${@:2}" -- --check
    grep "^FAILED .*$1" "$scratch/output"
}

unfit_nodes() {
    unfit "ibnem-sim -- mpiexec" --hcas 0
    unfit "CREDITS=lots" CREDITS=lots
    unfit "sim0:2: its link is down" DEVICES=sim0 --set '*.0.2:state=down'
    unfit "loopback transfer failed" ACK_TIMEOUT=1 --fault ack-loss:rate=1
    unfit "ulimit -l unlimited" --set memlock=64K
    ulimit -l 64
    unfit 'limit is 64 KiB. Raise it with "ulimit -l unlimited"'
}

# Only root can lose the capability, or have it.
low_limit() {
    local check=("$prefix/bin/ibnem-sim" -- "$prefix/bin/ibnem-info" --check) bound=()
    ulimit -l 4096
    if ((EUID == 0)); then
        timeout 60 "${check[@]}" | grep "^ok .*The limit does not bind this user"
        bound=(setpriv --bounding-set -ipc_lock)
    fi
    timeout 60 "${bound[@]}" "${check[@]}" | grep "^warning .*Large messages will be copied"
}

stats_of() { "$prefix/bin/ibnem-info" --stats "$@" >"$scratch/output" 2>&1; }

sums_up_a_job() {
    carried 3 load all-to-all
    stats_of "$stats" --json
    holds ".processes == 3 and .links == [] and .counters.connections.total == 6
        and .counters.packets_sent.total == $(counter_sum "$stats" packets_sent)"
    rm "$stats"/rank1-*
    echo '{"rank": 1, "packets' >"$stats/cut.json"
    stats_of "$stats"
    said "trouble: rank 1 left no counter file" "cut.json: it is not JSON"
    refute stats_of "$scratch/absent"
    said "no counter file in $scratch/absent (No such file"
}

points_at_the_bad_link() {
    carried --ports 1 --lmc 0 --fault qp-error:host=2,after=40 3 load flood
    stats_of "$stats" --json
    holds '(.links | length > 0 and all(.from + .to | contains("rank 2")))
        and any(.troubles[]; .counter == "reconnects")'
    stats_of "$stats"
    grep '^link: rank .*, port sim0:1, to rank' "$scratch/output"
}

man_pages_name_every_option() {
    local tool option
    for tool in ibnem-info ibnem-sim ibnem-graft ibnem-qualify; do
        while read -r option; do
            grep -qF -- "${option//-/\\-}" "$prefix/share/man/man1/$tool.1" ||
                { echo "man/$tool.1 lacks $option" && false; }
        done < <("$prefix/bin/$tool" --help | grep '^  -' | grep -oE -- '--[a-z-]+')
    done
}

manual_lists_every_alias() {
    diff <("$prefix/bin/ibnem-info" --aliases) \
        <(sed -n '/^| Variable | Sets /,/^$/{/^|/p}' "$here/../../docs/migrating.md")
}

check "ibnem-info gives the choice, the limits and each setting's origin" describes_the_node
check "--check passes a healthy node" healthy_node
check "--check warns of slow ports, and of rising error counters" weak_links
check "a job warns once of the variables of MVAPICH that it ignores" warns_of_mvapich_variables
check "--check fails an unfit one, with a remedy" unfit_nodes
check "--stats sums up a job, and misses a rank" sums_up_a_job
check "--stats points at the link that failed" points_at_the_bad_link
check "the man pages name every option" man_pages_name_every_option
check "the manual lists every MVAPICH2 variable" manual_lists_every_alias
check "a low limit on locked memory is a warning only where it binds" low_limit
