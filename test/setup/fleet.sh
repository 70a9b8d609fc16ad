# shellcheck shell=bash disable=SC2154  # run sets the variables
# ibnem-info --stats over many jobs.

# Debian's package would start a server, so only the one program is taken from it.
fetch_promtool() {
    cd "$scratch" || return
    update_private_lists
    apt-get "${APT_OPTIONS[@]}" download prometheus
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components 3 ./usr/bin/promtool
    mkdir -p "$CACHE_DIR" && mv promtool "$CACHE_DIR/"
}

# metrics_of ARGUMENT...: they must pass Prometheus's own check.
metrics_of() {
    local PATH=$PATH:$CACHE_DIR
    have promtool || (fetch_promtool)
    "$prefix/bin/ibnem-info" --stats "$@" --prometheus >"$scratch/output"
    promtool check metrics <"$scratch/output"
}

names_the_flapping_port() {
    local number flaps all=0
    for ((number = 1; number <= $1; ++number)); do
        flaps=$((number % 4 + 1))
        BAD_RANK=11 FLAPS=$flaps stats=$scratch/jobs/$number carried --name-hosts node --lmc 0 \
            --fault "port-down:host=11,port=1,after=600,every=60ms,for=20ms,times=$flaps" \
            16 watched flaps >/dev/null
        report ".faults[\"port-down\"] == $flaps"
        all=$((all + flaps))
    done
    stats_of "$scratch/jobs" --json
    holds ".jobs == $1 and (.hosts | length) == 16 and ([.ports[] | select(.faults > 0)] | length) > 1
        and (.suspects[0] | [.host, .port, .flaps]) == [\"node11\", \"sim0:1\", $all]"
    stats_of "$scratch/jobs"
    grep -m 1 '^suspect:' "$scratch/output" | grep "node11 sim0:1 (GUID 0x.*): $all flaps"
    metrics_of "$scratch/jobs"
    said "ibnem_port_flaps_total{host=\"node11\",port=\"sim0:1\"} $all"
}

# No port sees its link go down, so only the other ends can tell.
names_the_port_that_peers_blame() {
    carried APM=off --name-hosts node --ports 1 --fault qp-error:host=2,after=40,every=150ops,times=12 \
        5 load flood
    stats_of "$stats" --json
    holds '.suspects[0].host == "node2" and .suspects[0].flaps == 0'
}

sums_trees() {
    "$here/make_fleet.py" "$scratch/fleet" 101
    ln -s .. "$scratch/fleet/day0/loop"
    rm "$scratch"/fleet/day1/50/rank9[89]-*
    head -c 100 /dev/zero >"$scratch/fleet/day0/zeros.json"
    stats_of "$scratch/fleet/day1" "$scratch/fleet" "$scratch"/fleet/day0/0/rank1-* --json
    holds '.processes == 10098 and .jobs == 101 and (.hosts | length) == 1000
        and (.suspects | map([.host, .port, .flaps])) == [["node7", "sim0:1", 4]]
        and (.slow_ports | map([.host, .gigabits, .usual_gigabits])) == [["node7", 25, 100]]
        and (.skipped | length == 1 and (.[0] | contains("zeros.json: it is not JSON")))
        and (.troubles | map([.counter, .processes[0]])) == [["", "ranks 98 to 99 of job 50"],
            ["regcache_misses", "rank 70 on node7 of job 0 (500)"]]'
}

names_stay_text() {
    mkdir "$scratch/odd"
    # shellcheck disable=SC2016  # text, as in a file
    printf '\xef\xbb\xbf%s\r\n' '{"rank": 0, "host/a\"} 1\nx{\\ \u001b[2J\u009b é": 1, "finalized": 0,
        "job/$(true)": 1, "port/p\"q/flaps": 1, "later": {"rank": 9}, "more": [1, "x"]}' \
        >"$scratch/odd/a.json"
    echo '{"rank": 1}' | tee "$scratch/odd/"rank1-$'\xff'-1.json >"$scratch/odd/"rank1-$'\xfe'-1.json
    stats_of "$scratch/odd" --json
    holds '.suspects[0] | .host == "a\"} 1\nx{\\ \u001b[2J\u009b é" and .port == "p\"q"'
    metrics_of "$scratch/odd"
    said 'ibnem_port_flaps_total{host="a\"} 1?x{\\ ?[2J? é",port="p\"q"} 1'
    stats_of "$scratch/odd"
    said "unfinished: rank 0 on a"
    refute grep $'\e' "$scratch/output"
}

# stored_files_load FORMAT: both samples are of one job, with a queue pair that failed.
stored_files_load() {
    local name
    stats_of "$here/samples/$1" --json
    holds '.processes == 2 and .unfinished == [] and (.hosts | map(.host)) == ["node0", "node1"]
        and any(.links[]; [.from, .port, .to] == ["rank 1 on node1", "sim0:1", "rank 0 on node0"])'
    for name in packets_sent reconnects rdma_bytes; do
        holds ".counters.$name.total | . > 0 and . == $(counter_sum "$here/samples/$1" $name)"
    done
}

check "the fleet view names a flapping port among 16 hosts, and counts its flaps" \
    names_the_flapping_port "$([[ ${2-} == --full ]] && echo 20 || echo 4)"
check "the fleet view names a port that fails with no flap" names_the_port_that_peers_blame
check "the fleet view sums trees, and flags a slow port and a cache that misses" sums_trees
check "names from a counter file stay text" names_stay_text
check "counter files of format 1 load" stored_files_load 1
check "counter files of format 2 load" stored_files_load 2
