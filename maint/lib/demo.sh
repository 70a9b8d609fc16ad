# shellcheck shell=bash
# The end of maint/quickstart: latency and bandwidth between two ranks, through the netmod.

readonly DEMO_TIME_LIMIT=600

# Sets adapter_name, and adapter_wrapper to the words that put a command on that adapter.
choose_adapter() {
    if "$1/bin/ibnem-info" >"$LOG_DIR/ibnem-info.log" 2>&1; then
        adapter_name="this machine's RDMA adapter"
        adapter_wrapper=()
    else
        say "ibnem-info finds no usable RDMA port, so ibnem-sim stands in for one."
        adapter_name="the software adapter (not a measure of hardware)"
        adapter_wrapper=("$1/bin/ibnem-sim" --)
    fi
}

# run_demo_job PREFIX PROGRAM
run_demo_job() {
    local prefix=$1 program=$2 name=${2##*/} status=0
    local log=$LOG_DIR/$name.log stats=$LOG_DIR/$name.counters
    rm -rf "$stats"
    mkdir -p "$stats"
    echo "==> $name over ch3:nemesis:ib on $adapter_name"
    # Two ranks that start on one core would spoil the figures.
    MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_NEMESIS_NETMOD=ib MPIR_CVAR_NEMESIS_IB_STATS_DIR=$stats \
        LD_LIBRARY_PATH=$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
        timeout --foreground --kill-after=10 "$DEMO_TIME_LIMIT" "${adapter_wrapper[@]}" \
        "$prefix/bin/mpiexec" "${LOCAL_JOB[@]}" -bind-to core -n 2 "$program" </dev/null 2>&1 |
        tee "$log" || status=$?
    ((status != 124)) || die "the step \"$name\" took over $DEMO_TIME_LIMIT s. Its log is $log"
    ((status == 0)) || die "the step \"$name\" failed. Its log is $log"
    netmod_carried "$stats" 2 ||
        die "the step \"$name\" ran, but the counters in $stats show no traffic through ibnem."
    echo "# ibnem sent $(counter_sum "$stats" packets_sent) packets and moved" \
        "$(counter_sum "$stats" rdma_bytes) bytes by RDMA."
}

# run_demo PREFIX OSU_DIR
run_demo() {
    local prefix=$1 osu=$2
    choose_adapter "$prefix"
    if [[ -x $osu/osu_latency ]]; then
        run_demo_job "$prefix" "$osu/osu_latency"
        run_demo_job "$prefix" "$osu/osu_bw"
    else
        say "the OSU benchmarks are not to be had, so a bundled example runs in their place." \
            "For OSU, install micromamba, or pass --osu FOLDER_OR_TARBALL."
        step "Building the example" pingpong \
            "$prefix/bin/mpicc" -O2 -o "$BUILD_DIR/pingpong" "$ROOT_DIR/maint/pingpong.c"
        run_demo_job "$prefix" "$BUILD_DIR/pingpong"
    fi
}
