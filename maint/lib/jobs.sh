# shellcheck shell=bash
# MPI jobs on this machine, and what their counters say.

# mpiexec's options for a job that stays on this machine's loopback, even in a batch allocation.
# shellcheck disable=SC2034  # used by the scripts that read this file
LOCAL_JOB=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)

# counter_sum STATS_DIR NAME: a counter, summed over the job's processes.
counter_sum() { jq --slurp --arg name "$2" 'map(.[$name]) | add' "$1"/*.json; }

# netmod_carried STATS_DIR RANKS: whether every rank connected and sent through ibnem. A job that
# used shared memory or another libmpi runs just as well, and only this tells it apart.
netmod_carried() {
    local files=("$1"/*.json)
    [[ -f ${files[0]} ]] && jq --exit-status --slurp --argjson ranks "$2" \
        'length == $ranks and all(.connections > 0 and .packets_sent > 0)' "${files[@]}" >/dev/null
}
