# shellcheck shell=bash
# Runs RANKS processes for a measurement: on the software adapter, bound to CORES if there are any,
# or on the first two hosts of HOST_FILE if that is set.

readonly JOB_TIME_LIMIT=300
CORES=() ADAPTER_OPTIONS=() RANKS=2

median() { jq --slurp 'sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2'; }

cpu_model() { lscpu | sed -n 's/^Model name: *//p'; }

may_use_cpu() { taskset --cpu-list "$1" true 2>/dev/null; }

# One CPU from each of two cores: two threads of one core would share its caches.
first_two_cores() {
    local cpu core last_core='' cpus=()
    while IFS=, read -r cpu core; do
        if [[ $core != "$last_core" ]] && may_use_cpu "$cpu"; then cpus+=("$cpu") last_core=$core; fi
        ((${#cpus[@]} < 2)) || break
    done < <(lscpu --parse=CPU,CORE | grep -v '^#')
    echo "${cpus[0]-},${cpus[1]-}"
}

# choose_cores A,B: sets CORES.
choose_cores() {
    IFS=, read -ra CORES <<<"$1"
    if [[ ! $1 =~ ^[0-9]+,[0-9]+$ || ${CORES[0]} == "${CORES[1]}" ]] ||
        ! may_use_cpu "${CORES[0]}" || ! may_use_cpu "${CORES[1]}"; then
        die "cannot run on the CPUs \"$1\". Name two that you may use, as in --cores 0,1."
    fi
}

need_osu() {
    [[ -x $BUILD_DIR/osu/osu_latency ]] ||
        die "build/osu is missing. Run maint/quickstart, with micromamba or --osu."
}

# run_job LOG COMMAND...
run_job() {
    local adapter=("$IBNEM_PREFIX/bin/ibnem-sim" "${ADAPTER_OPTIONS[@]}" --)
    [[ -z ${HOST_FILE-} ]] || adapter=()
    timeout --foreground --kill-after=10 $JOB_TIME_LIMIT "${adapter[@]}" "${@:2}" </dev/null >"$1" 2>&1
}

# Prints mpiexec's options for where the ranks run, one a line.
placement() {
    if [[ ${HOST_FILE-} ]]; then
        printf '%s\n' -f "$HOST_FILE" -ppn 1 -bind-to core
    else
        printf '%s\n' "${LOCAL_JOB[@]}" ${CORES[0]+-bind-to "user:${CORES[0]},${CORES[1]}"}
    fi
    printf '%s\n' -n "$RANKS"
}

# run_mpi STACK LOG PROGRAM [ARGUMENT...]: ibnem's counters must show that it carried the job if it
# is the stack, and that it took no part if it is not. JOB_BEGAN and JOB_ENDED leave that check out.
run_mpi() {
    local stack=$1 log=$2 stats=$2.counters options setting
    shift 2
    rm -rf "$stats"
    mkdir "$stats"
    mapfile -t options < <(placement)
    # shellcheck disable=SC2086  # one word for each setting
    for setting in MPIR_CVAR_NOLOCAL=1 "MPIR_CVAR_NEMESIS_IB_STATS_DIR=$stats" ${STACK_SETTINGS[$stack]} \
        "LD_LIBRARY_PATH=${STACK_LIBRARIES[$stack]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; do
        options+=(-genv "${setting%%=*}" "${setting#*=}")
    done
    # shellcheck disable=SC2034  # for the caller
    JOB_BEGAN=$EPOCHREALTIME
    run_job "$log" "${STACK_MPIEXEC[$stack]}" "${options[@]}" "$@" || return
    # shellcheck disable=SC2034
    JOB_ENDED=$EPOCHREALTIME
    if [[ $stack == ibnem ]]; then
        netmod_carried "$stats" "$RANKS" && rm -r "$stats" && return
    else
        rmdir "$stats" 2>/dev/null && return
    fi
    echo "the counters in $stats show that the job did not run on $stack" >>"$log"
    return 1
}

# run_perftest LOG PROGRAM OPTION...
run_perftest() {
    local log=$1 options
    shift
    if [[ ${HOST_FILE-} ]]; then
        mapfile -t options < <(placement)
        run_job "$log" "$IBNEM_PREFIX/bin/mpiexec" "${options[@]}" \
            "$ROOT_DIR/maint/racing/perftest-rank" "${HOSTS[0]}" "$@"
    else
        run_job "$log" "$ROOT_DIR/maint/perftest-pair" "${CORES[@]}" "$@"
    fi
}

# These read a log and print "SIZE FIGURE" lines: microseconds, or MB/s with MB = 10^6.

# osu_figures LOG [COLUMN]
osu_figures() { awk -v column="${2-2}" '/^[0-9]+ +[0-9.]+( |$)/ { print $1, $column }' "$1"; }

# The sixth column is the mean, which is what OSU reports.
perftest_latencies() { awk '$1 ~ /^[0-9]+$/ && NF >= 6 { print $1, $6 }' "$1"; }

# perftest's MB is 2^20 bytes.
perftest_bandwidths() {
    awk '$1 ~ /^[0-9]+$/ && NF == 5 { printf "%d %.2f\n", $1, $4 * 1.048576 }' "$1"
}
