# shellcheck shell=bash disable=SC2154  # run sets the variables
# The counter files and the logs of jobs, however those end.

# ends_early SIGNAL: 0 stands for MPI_Abort.
ends_early() {
    SIGNAL=$1 SLURM_JOB_ID=4711 refute job STATS_INTERVAL=1 --name-hosts node 3 watched dies
    stats_of "$stats" --json
    holds '.unfinished | map([.job, .rank, .host]) == [range(3) | ["4711", ., "node\(.)"]]
        and all(.seconds >= 1 and .packets_sent > 0 and .packets_received > 0)'
    stats_of "$stats"
    said "unfinished: rank 2 on node2 of job 4711 last wrote at 20"
}

readonly CUT_OFF=(RECOVERY_TIMEOUT=2 --ports 1 --fault "port-down:host=1,after=200")

loses_a_peer() {
    refute job STATS_INTERVAL=1 "${CUT_OFF[@]}" 3 watched endless
    counters 'length == 3 and all(.finalized == 0 and .packets_sent > 0) and sum(.peers_lost) > 0'
    refute job STATS_INTERVAL=1000 "${CUT_OFF[@]}" 2 watched endless
    counters 'length > 0 and all(.peers_lost == 1)'
}

file_has_the_facts() {
    PBS_JOBID=12.head carried --name-hosts node 2 load large
    counters "all(.finalized == 1 and .size == 2 and .format == 2 and .time_ms >= .started_ms
            and (.time_ms / 1000 - now | fabs) < 600 and .[\"job/12.head\"] == 1
            and .[\"release/$("$prefix/bin/ibnem-info" --version | cut -d' ' -f2)\"] == 1
            and all(type == \"number\")) and .[1][\"host/node1\"] == 1"
    counters '.[1] | .["port/sim0:1/bytes_read"] + .["port/sim0:2/bytes_read"] == 200 * 1048576'
    [[ $(find "$stats" -type f | wc -l) == 2 ]]
    carried RC_MAX=0 --ports 1 2 load large
    counters '.[0]["port/sim0:1/bytes_sent"] / 1048576 | . >= 200 and . < 220'
}

folder_names_the_job() {
    stats=$scratch/all/%u/%d/%j-100%% USER=ada SLURM_JOB_ID=../7 job 2 load all-to-all
    stats=$(echo "$scratch"/all/ada/20??-??-??/_._7-100%) counters 'length == 2'
}

only_at_the_end() {
    job_limit=3 refute job STATS_INTERVAL=0 2 watched endless
    [[ ! -e $stats ]]
}

bad_file_systems() {
    carried STATS_INTERVAL=1 2 watched hung-files
    carried STATS_INTERVAL=1 2 watched full-files
    [[ $(grep -c "cannot write its counters.*No space left" "$scratch/output") == 2 ]]
    carried STATS_INTERVAL=1000 "${CUT_OFF[@]}" 2 watched loss-with-hung-files
    counters 'all(.peers_lost == 1 and .finalized == 1)'
}

log_matches_a_switchs() {
    local guid stamp='\[20[0-9-]*T[0-9:]*\.[0-9]*Z job 4711'
    BAD_RANK=1 FLAPS=4 SLURM_JOB_ID=4711 carried APM=off --name-hosts node \
        --fault port-down:host=1,port=1,after=50,every=60ms,for=20ms,times=4 2 watched flaps
    counters 'map(.["port/sim0:1/flaps"]) == [0, 4] and sum(.["port/sim0:2/flaps"]) == 0'
    guid=$(jq -r 'keys[] | select(startswith("port/sim0:1/guid/"))[17:]' "$stats"/rank1-*)
    [[ $(grep -c "^ibnem: rank 1 on node1 saw the link of sim0:1 go down $stamp guid $guid]$" \
        "$scratch/output") == 4 ]]
    grep "lost its path to .* $stamp guid 0x" "$scratch/output"
}

forced_reconnects() {
    carried RECONNECT_TEST_INTERVAL=100 2 load flood
    counters 'all(.reconnects > 0)'
}

check "a job that is killed leaves its counters" ends_early 9
check "a job that is terminated leaves its counters" ends_early 15
check "a job that aborts leaves its counters" ends_early 0
check "a job that loses a peer leaves its counters, with that loss" loses_a_peer
check "a counter file names its job, host and release, and counts each port" file_has_the_facts
check "STATS_DIR can name the user, the date and the job" folder_names_the_job
check "with STATS_INTERVAL=0 a running job writes nothing" only_at_the_end
check "a file system that hangs or is full stalls no message" bad_file_systems
check "four flaps count as four, and are logged with the time, job and GUID" log_matches_a_switchs
check "RECONNECT_TEST_INTERVAL forces reconnects" forced_reconnects
