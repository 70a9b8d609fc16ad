# shellcheck shell=bash
# Builds the programs of this folder and runs them as jobs. Read lib.sh first, and set $prefix.
# shellcheck disable=SC2154  # $scratch and $prefix

mpi_tests=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=maint/lib/jobs.sh
. "$mpi_tests/../../maint/lib/jobs.sh"
stats=$scratch/stats
programs=${MPI_TEST_PROGRAMS-$scratch}
export FLAGS=$scratch/flags # for flags.h

build_programs() {
    local name
    for name; do
        "$prefix/bin/mpicc" -O2 -g -Wall -Wextra -Werror -pthread -rdynamic -o "$programs/$name" \
            "$mpi_tests/$name.c" "$mpi_tests/../saboteur.c" -ldl
    done
}

# job [NAME=VALUE...] [ibnem-sim's options...] RANKS PROGRAM [ARGUMENT...]
# Runs on the software adapter, with these settings. Leaves the counters in $stats, the adapter's
# report in $scratch/report.json, and the output in $scratch/output as well as showing it.
job() {
    local settings=() options=() status=0
    while [[ $1 =~ ^[A-Z_]+= ]]; do settings+=("MPIR_CVAR_NEMESIS_IB_$1") && shift; done
    while [[ $1 == --* ]]; do options+=("$1" "$2") && shift 2; done
    rm -rf "$stats" "$FLAGS"
    mkdir "$FLAGS"
    env "${settings[@]}" MPIR_CVAR_NEMESIS_IB_STATS_DIR="$stats" timeout -k 5 "${job_limit-120}" \
        "$prefix/bin/ibnem-sim" --report "$scratch/report.json" "${options[@]}" -- \
        "$prefix/bin/mpiexec" "${LOCAL_JOB[@]}" ${mpiexec_option+"$mpiexec_option"} \
        -n "$1" "$programs/$2" "${@:3}" >"$scratch/output" 2>&1 || status=$?
    cat "$scratch/output"
    return $status
}

# sparse_job IBNEM_SIM SIZE PROGRAM: the first and the last rank of a job of that size.
sparse_job() {
    rm -rf "$stats"
    MPIR_CVAR_NEMESIS_IB_STATS_DIR="$stats" timeout -k 5 120 "$1" -- \
        "$mpi_tests/sparse_launcher.py" "$2" "0,$(($2 - 1))" "$3" 2>&1 | tee "$scratch/output"
    return "${PIPESTATUS[0]}"
}

mpich_is_at_least() {
    { echo "$1" && sed -n 's/^#define MPICH_VERSION "\(.*\)"/\1/p' "$prefix/include/mpi.h"; } |
        sort --check=quiet --version-sort
}

# counters FILTER: a jq filter that must be true of the last job's counters, an array by rank.
counters() {
    jq --slurp --exit-status "def sum(f): map(f) | add; sort_by(.rank) | $1" "$stats"/*.json ||
        { echo "not true: $1" && jq --compact-output . "$stats"/*.json | head -n 4 && false; }
}

# report FILTER: the same, of the adapter's report.
report() { jq --exit-status "$1" "$scratch/report.json" || { echo "not true: $1" && false; }; }

# carried ARGUMENT...: a job in which every rank must have used the netmod.
carried() {
    job "$@"
    counters 'length > 1 and all(.connections > 0 and .packets_sent > 0)'
}
