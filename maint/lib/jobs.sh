# shellcheck shell=bash
# MPI jobs on this machine, and what their counters say.

# mpiexec's options for a job that stays on this machine's loopback, even in a batch allocation.
# shellcheck disable=SC2034  # used by the scripts that read this file
LOCAL_JOB=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)

# Followed by LIBRARY PROGRAM ARGUMENT..., it runs a rank with one more library preloaded. The
# software adapter is preloaded too, and must stay so.
# shellcheck disable=SC2016,SC2034  # the rank's shell expands it
PRELOADING=(sh -c 'LD_PRELOAD=${LD_PRELOAD-}:$0 exec "$@"')

# counter_sum STATS_DIR NAME: a counter, summed over the job's processes.
counter_sum() { jq --slurp --arg name "$2" 'map(.[$name]) | add' "$1"/*.json; }

# netmod_carried STATS_DIR RANKS: whether every rank connected and sent through ibnem. A job that
# used shared memory or another libmpi runs just as well, and only this tells it apart.
netmod_carried() {
    local files=("$1"/*.json)
    [[ -f ${files[0]} ]] && jq --exit-status --slurp --argjson ranks "$2" \
        'length == $ranks and all(.connections > 0 and .packets_sent > 0)' "${files[@]}" >/dev/null
}

# build_benchmark SOURCE: with the install that maint/quickstart made. Read common.sh first.
build_benchmark() {
    [[ -x $BUILD_DIR/install/bin/mpicc ]] ||
        die "build/install is missing. Run maint/quickstart --build-only."
    benchmark_dir=$(mktemp -d)
    trap 'rm -rf "$benchmark_dir"' EXIT
    "$BUILD_DIR/install/bin/mpicc" -O2 -o "$benchmark_dir/benchmark" "$1"
}

# run_benchmark ARGUMENT...: on two ranks and the software adapter, with a core each.
run_benchmark() {
    local bin=$BUILD_DIR/install/bin counters=$benchmark_dir/stats
    rm -rf "$counters"
    MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_NEMESIS_IB_STATS_DIR=$counters timeout --kill-after=10 600 \
        "$bin/ibnem-sim" -- "$bin/mpiexec" "${LOCAL_JOB[@]}" -bind-to core -n 2 \
        "$benchmark_dir/benchmark" "$@" </dev/null
    netmod_carried "$counters" 2 || die "the counters do not show that ibnem carried the traffic"
}
