# shellcheck shell=bash
# The measurements of maint/bench. Each takes a log file, runs two processes on CORES and prints
# one figure: microseconds, or MB/s with MB = 10^6.

readonly LATENCY_ITERATIONS=200000 BANDWIDTH_WINDOWS=100 WINDOW=64 MIB=1048576
readonly ON_ADAPTER=(timeout --kill-after=10 300 "$BUILD_DIR/install/bin/ibnem-sim" --)

median() { jq --slurp 'sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2'; }

# run_perftest LOG PROGRAM OPTION...
run_perftest() {
    "${ON_ADAPTER[@]}" "$ROOT_DIR/maint/perftest-pair" "${CORES[@]}" "${@:2}" </dev/null >"$1" 2>&1
}

# run_osu LOG PROGRAM OPTION...
run_osu() {
    local stats=$1.counters
    rm -rf "$stats"
    mkdir "$stats"
    MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_NEMESIS_IB_STATS_DIR=$stats "${ON_ADAPTER[@]}" \
        "$BUILD_DIR/install/bin/mpiexec" "${LOCAL_JOB[@]}" -bind-to "user:${CORES[0]},${CORES[1]}" \
        -n 2 "$BUILD_DIR/osu/$2" "${@:3}" </dev/null >"$1" 2>&1 || return
    netmod_carried "$stats" 2 && return
    echo "the counters in $stats show no traffic through ibnem" >>"$1"
    return 1
}

# The sixth column is the mean, which is what OSU reports.
measure_ib_send_lat() {
    run_perftest "$1" ib_send_lat --size 8 --iters $LATENCY_ITERATIONS &&
        awk '$1 == 8 { print $6 }' "$1"
}

measure_osu_latency() {
    run_osu "$1" osu_latency -m 8:8 -i $LATENCY_ITERATIONS -x 10000 &&
        awk '$1 == 8 { print $2 }' "$1"
}

# perftest's MB is 2^20 bytes.
measure_ib_read_bw() {
    run_perftest "$1" ib_read_bw --size $MIB --iters $((BANDWIDTH_WINDOWS * WINDOW)) &&
        awk -v mib=$MIB '$1 == mib { printf "%.2f\n", $4 * mib / 1e6 }' "$1"
}

measure_osu_bw() {
    run_osu "$1" osu_bw -m $MIB:$MIB -W $WINDOW -i $BANDWIDTH_WINDOWS -x 5 &&
        awk -v mib=$MIB '$1 == mib { print $2 }' "$1"
}
