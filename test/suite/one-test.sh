# shellcheck shell=bash
# Runs one test and judges it: by the rules of the suite's own runtests, and by ibnem's counters.
# shellcheck disable=SC2034,SC2154  # shared with run and variants.sh

readonly COLUMNS_OF_RESULTS=(test ranks result seconds processes packets rdma_bytes stalls repairs
    faults)
readonly DEFAULT_TIME_LIMIT=180 ENDS_BY_TIMEOUT=init/timeout

# Sets a test's arguments and conditions from the KEY=VALUE words of its entry.
read_entry() {
    local word
    arguments=() test_environment=() mpiexec_options=()
    time_limit=$DEFAULT_TIME_LIMIT verdict=TestNormal marked_xfail='' gigabytes=0
    for word; do
        case $word in
        arg=*) arguments+=("${word#*=}") ;;
        env=*) test_environment+=("${word#*=}") ;;
        mpiexecarg=*) mpiexec_options+=("${word#*=}") ;;
        timeLimit=*) time_limit=${word#*=} ;;
        resultTest=*) verdict=${word#*=} ;;
        xfail=*) marked_xfail=yes ;;
        mem=*) gigabytes=${word#*=} ;;
        esac
    done
}

has_memory_for_test() {
    [[ $gigabytes == 0 ]] ||
        awk -v need="$gigabytes" '$1 == "MemTotal:" { exit $2 < need * 1048576 }' /proc/meminfo
}

# launch NAME RANKS: in a folder of its own, since tests write files and spawn "./themselves".
launch() {
    local program=${1%#*} seed status=0
    seed=$(cksum <<<"$1")
    "variant_$variant" "$2" "${seed%% *}"
    [[ $part != fault-tolerance ]] || wrapper+=("$here/outlast-rank")
    rm -rf "$scratch"/{folder,stats,report.json}
    mkdir "$scratch/folder"
    ln -s "$SUITE_DIR/$program" "$SUITE_DIR/${program%/*}"/*.txt "$scratch/folder/" # and its inputs
    env -C "$scratch/folder" "LD_LIBRARY_PATH=$prefix/lib" "${IB}_STATS_DIR=$scratch/stats" \
        "MPIEXEC_TIMEOUT=$time_limit" "${environment[@]}" "${test_environment[@]}" \
        timeout --foreground --kill-after=10 $((time_limit + 20)) "${launcher[@]}" \
        "$prefix/bin/mpiexec" "${LOCAL_JOB[@]}" "${mpiexec_options[@]}" -n "$2" \
        "${wrapper[@]}" "./${program##*/}" "${arguments[@]}" </dev/null >"$scratch/stdout" \
        2>"$scratch/stderr" || status=$?
    # Joined afterwards: MPICH's output is unbuffered, so a line of log could split a test's line.
    awk 1 "$scratch/stdout" "$scratch/stderr" >"$scratch/output"
    return $status
}

# Whether the output is one "No Errors" and nothing else. ibnem reports the faults of
# chaos, and the ranks that a test kills.
said_no_errors() {
    awk -v faulty="$([[ $variant == *chaos || $part == fault-tolerance ]] && echo 1)" \
        -v verdict="$verdict" '
        /^[ \t]*No [Ee]rrors[ \t]*$/ { said++; next }
        /FORTRAN STOP|^[ \t]*Test Passed[ \t]*$/ || (faulty && /^ibnem: /) { next }
        verdict == "TestAllowWarnings" && /^(MPICH|WARNING): / { next }
        { other++ }
        END { exit said != 1 || other > 0 }' "$scratch/output"
}

# Sets the figures of the last job. The adapter's report is the file that has "faults".
read_figures() {
    local files=("$scratch"/stats/*.json "$scratch"/report*.json)
    read -r processes packets rdma_bytes stalls repairs faults most_connections < <(
        jq --slurp --raw-output '
            def sum(f): map(f) | add // 0;
            sum(.faults // {} | .[]) as $faults | map(select(has("rank"))) |
            [length, sum(.packets_sent), sum(.rdma_bytes), sum(.credit_stalls + .vbuf_stalls),
                sum(.reconnects + .path_migrations), $faults, (map(.connections) | max // 0)] | @tsv
        ' "${files[@]}" </dev/null)
}

# path_fault NAME RANKS: says what is wrong with the way that a passing test's messages went.
path_fault() {
    local silent=${uncounted[$1]-}
    [[ $variant != tcp ]] || return 0
    [[ $2 != 1 && $variant$2 != paired2 ]] || silent=yes
    if [[ -z $silent ]] && ((packets == 0)); then
        echo "ibnem's counters show no traffic"
    elif [[ $variant == paired ]] && ((processes == $2 && $2 % 2 == 0 &&
        most_connections > $2 - 2)) && [[ ${test_environment[*]} != *CLIQUES* ]]; then
        echo "a rank connected to the other rank of its node"
    fi
}

# run_test NAME RANKS: sets $result, $problem, $seconds and the figures.
run_test() {
    local start=${EPOCHREALTIME/[.,]/} status=0 tenths
    [[ $1 == "$ENDS_BY_TIMEOUT" ]] || time_limit=$((time_limit * patience))
    launch "$@" || status=$?
    tenths=$(((${EPOCHREALTIME/[.,]/} - start) / 100000))
    seconds=$((tenths / 10)).$((tenths % 10))
    read_figures
    result=fail problem=''
    if [[ $1 != "$ENDS_BY_TIMEOUT" ]] && ((tenths >= time_limit * 10)) || ((status == 124)); then
        result=timeout problem="reached its time limit"
    elif [[ ! -x $SUITE_DIR/${1%#*} ]]; then
        problem="was not built; see $LOG_DIR/suite-make.log"
    elif [[ $verdict == @(TestStatus|TestStatusNoErrors|TestErrFatal) ]]; then
        ((status != 0)) || problem="should have ended with an error"
        [[ $verdict != TestStatusNoErrors ]] || said_no_errors || problem="unexpected output"
    elif ((status != 0)); then
        problem="exit status $status"
    elif [[ $(sort -u "$scratch/output") =~ ^\ *Test\ Skipped\ *$ ]]; then
        result=skip problem="it does not apply to this build of MPICH"
    elif ! said_no_errors; then
        problem="unexpected output"
    else
        problem=$(path_fault "$@")
    fi
    [[ $problem ]] || result=pass
}

# record NAME RANKS: a test's last line in the file of results is the one that counts.
record() {
    local IFS=$'\t'
    [[ -s $results ]] || echo "${COLUMNS_OF_RESULTS[*]}" >"$results"
    set -- "$@" "$result" "$seconds" "$processes" "$packets" "$rdma_bytes" "$stalls" "$repairs" "$faults"
    echo "$*" >>"$results"
}
