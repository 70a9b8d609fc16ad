# shellcheck shell=bash
# Runs one benchmark and judges it. The caller provides `launch RANKS COMMAND...`.

here=$(dirname "${BASH_SOURCE[0]}")
. "$here/../lib.sh"
. "$here/../../maint/lib/jobs.sh"
. "$here/verdict.sh"

# Sets PREFIX_DIR, OSU_DIR and FULL.
# shellcheck disable=SC2034  # FULL is for the caller
parse_arguments() {
    local argument folders=()
    FULL=''
    for argument; do
        if [[ $argument == --full ]]; then FULL=yes; else folders+=("$argument"); fi
    done
    PREFIX_DIR=$(realpath -m -- "${folders[0]-$here/../../build/install}")
    OSU_DIR=$(realpath -m -- "${folders[1]-$here/../../build/osu}")
    if ((${#folders[@]} > 2)) || [[ ! -x $PREFIX_DIR/bin/mpiexec ]]; then
        echo "usage: $0 [INSTALL_PREFIX [OSU_DIR]] [--full], after maint/quickstart" >&2
        exit 2
    fi
}

# Where micromamba is installed, quickstart should have fetched OSU, so its absence is a failure.
finish_unless_osu_is_there() {
    [[ ! -x $OSU_DIR/osu_latency ]] || return 0
    if command -v micromamba >/dev/null; then
        fail "the OSU benchmarks are not in $OSU_DIR. See build/logs/osu-download.log"
    else
        skip "the OSU benchmarks: install micromamba, or run maint/quickstart --osu PATH"
    fi
    finish
    exit
}

# run_job RANKS COMMAND...: leaves the output in $output and the counters in $stats.
run_job() {
    local status=0
    stats=$(mktemp -d -p "${scratch:?}")
    output=$stats/output
    MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_NEMESIS_IB_STATS_DIR=$stats launch "$@" >"$output" 2>&1 ||
        status=$?
    cat "$output"
    ((status == 0)) || return "$status"
    netmod_carried "$stats" "$1" && return
    echo "the counters do not show all $1 ranks sending through ibnem"
    return 1
}

moved_data_by_rdma() {
    (($(counter_sum "$stats" rdma_bytes) >= LARGEST)) && return
    echo "the large messages did not go by RDMA"
    return 1
}

# pingpong PROGRAM [REPEATS]: quickstart's bundled example, which checks its own data.
pingpong() {
    run_job 2 "$@"
    covers_all_sizes "$output"
    moved_data_by_rdma
}

# benchmark RANKS NAME [OPTION...]: every size, few iterations, and validation where it is offered.
benchmark() {
    local job=(run_job "$1" "$OSU_DIR/osu_$2" -i 2 -x 1 "${@:3}")
    case $2 in
    barrier | ibarrier)
        "${job[@]}"
        has_a_figure "$output"
        ;;
    cas_latency)
        "${job[@]}" -c
        atomics_passed "$output"
        ;;
    fop_latency)
        # In its default mode, OSU 7.5's origin starts a second operation while the target still
        # checks the first. That fails over TCP too, so the data is validated between fences.
        "${job[@]}"
        has_a_figure "$output"
        "${job[@]}" -c -s fence
        atomics_passed "$output"
        ;;
    acc_latency)
        "${job[@]}" -m 1:$LARGEST -c
        covers_all_sizes "$output"
        atomics_passed "$output"
        ;;
    put_* | get_*)
        "${job[@]}" -m 1:$LARGEST
        covers_all_sizes "$output"
        ;;
    *)
        "${job[@]}" -m 1:$LARGEST -c -u 0
        covers_all_sizes "$output"
        every_row_passed "$output"
        moved_data_by_rdma
        ;;
    esac
}

# check_benchmark WHERE RANKS NAME [OPTION...]
check_benchmark() { check "osu_${*:3} on $2 ranks, $1" benchmark "${@:2}"; }
