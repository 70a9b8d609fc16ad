# shellcheck shell=bash
# What maint/race measures. A job takes a stack and a log file, and prints "MEASURE SIZE FIGURE"
# lines. maint/racing/measures.py says what each measure means.

# MEASURE, the stacks that take part, and the job. "verbs" is bare perftest, and "rdma" is every
# MPI library but tcp. OSU has one count of iterations for all sizes, so a sweep is several jobs.
# shellcheck disable=SC2034  # used by maint/race
readonly TIMED_JOBS=(
    "latency   rdma,tcp osu osu_latency -m 1:4 -i 5000 -x 1000"
    "latency   rdma,tcp osu osu_latency -m 8:8 -i 40000 -x 2000"
    "latency   rdma,tcp osu osu_latency -m 16:32768 -i 2000 -x 200"
    "latency   rdma,tcp osu osu_latency -m 65536:262144 -i 1000 -x 10"
    "latency   rdma,tcp osu osu_latency -m 524288:4194304 -i 100 -x 10"
    "latency   verbs    verbs_latency 8 100000"
    "latency_open rdma  with_open_request osu_latency -m 8:8 -i 40000 -x 2000"
    "bw        rdma,tcp osu osu_bw -m 1:4096 -i 200 -x 20"
    "bw        rdma,tcp osu osu_bw -m 8192:262144 -i 40 -x 4"
    "bw        rdma,tcp osu osu_bw -m 524288:4194304 -i 5 -x 1"
    "bw        verbs    verbs_bandwidth 320 1048576 2097152 4194304"
    "bibw      rdma     osu osu_bibw -m 1:16384 -i 100 -x 10"
    "bibw      rdma     osu osu_bibw -m 32768:4194304 -W 16 -i 8 -x 2"
    "mbw_mr    rdma,tcp message_rate -m 8:8 -i 2000 -x 200"
    "allreduce rdma     osu osu_allreduce -m 8:8 -i 20000 -x 2000"
    "allreduce rdma     osu osu_allreduce -m 65536:65536 -i 1000 -x 100"
    "alltoall  rdma     osu osu_alltoall -m 8:8 -i 20000 -x 2000"
    "alltoall  rdma     osu osu_alltoall -m 65536:65536 -i 1000 -x 100"
    "put       rdma     osu osu_put_latency -m 8:32768 -i 2000 -x 200"
    "put       rdma     osu osu_put_latency -m 65536:4194304 -i 100 -x 10"
    "get       rdma     osu osu_get_latency -m 8:32768 -i 2000 -x 200"
    "get       rdma     osu osu_get_latency -m 65536:4194304 -i 100 -x 10"
    "put_bw    rdma     osu osu_put_bw -m 65536:262144 -i 40 -x 4"
    "put_bw    rdma     osu osu_put_bw -m 524288:4194304 -i 5 -x 1"
    "get_bw    rdma     osu osu_get_bw -m 65536:262144 -i 40 -x 4"
    "get_bw    rdma     osu osu_get_bw -m 524288:4194304 -i 5 -x 1"
    "fop       rdma     fetch_and_op -i 10000 -x 1000"
    "epoch     rdma     absent epochs"
    "overlap   rdma     absent receive"
    "iallreduce rdma    overlap osu_iallreduce -m 1048576:1048576 -i 100 -x 10"
    "ialltoall rdma     overlap osu_ialltoall -m 1048576:1048576 -i 100 -x 10"
    "idle      rdma     absent idle"
    "startup   rdma,tcp startup"
    "burst     ibnem    burst"
)

# takes_part STACK WHO
takes_part() {
    [[ ,$2, == *,$1,* ]] || [[ ,$2, == *,rdma,* && $1 != tcp && $1 != verbs ]]
}

# Every job is called as: job_NAME MEASURE STACK LOG ARGUMENT...

osu_results() { osu_figures "$2" | sed "s/^/$1 /"; }

job_osu() { run_mpi "$2" "$3" "$BUILD_DIR/osu/$4" "${@:5}" && osu_results "$1" "$3"; }

job_with_open_request() {
    run_mpi "$2" "$3" "${PRELOADING[@]}" "$RACE_PROGRAMS/open_request" "$BUILD_DIR/osu/$4" "${@:5}" &&
        grep -q 'a request is open' "$3" && osu_results "$1" "$3"
}

job_message_rate() {
    run_mpi "$2" "$3" "$BUILD_DIR/osu/osu_mbw_mr" "${@:4}" &&
        osu_figures "$3" 3 | awk -v measure="$1" '{ print measure, $1, $2 / 1e6 }'
}

# From the launch to the end of a job with one barrier: connecting on demand hides nothing.
job_startup() {
    run_mpi "$2" "$3" "$BUILD_DIR/osu/osu_barrier" -i 1 -x 1 &&
        awk "BEGIN { print \"$1\", 0, ($JOB_ENDED - $JOB_BEGAN) * 1000 }"
}

job_burst() {
    run_mpi "$2" "$3" "$RACE_PROGRAMS/burst" &&
        awk '/^[0-9]/ { print "burst", $1, $2; print "burst_p99", $1, $3; print "burst_max", $1, $4 }' "$3"
}

job_fetch_and_op() {
    run_mpi "$2" "$3" "$BUILD_DIR/osu/osu_fop_latency" "${@:4}" &&
        osu_figures "$3" | awk -v measure="$1" '{ print measure, 1, $2 }'
}

# The program names its own measures.
job_absent() { run_mpi "$2" "$3" "$RACE_PROGRAMS/absent" "$4" && grep -E '^[a-z_]+ [0-9]+ [0-9.]+$' "$3"; }

# OSU's own percentage is 0 for a library that overlaps nothing, and so gives no ratio. This is the
# time that is not spent computing, over that of the collective alone.
job_overlap() {
    run_mpi "$2" "$3" "$BUILD_DIR/osu/$4" "${@:5}" &&
        awk -v measure="$1" '/^[0-9]/ { print measure, $1, ($2 - $3) / $4 }' "$3"
}

job_verbs_latency() {
    run_perftest "$3" ib_send_lat --size "$4" --iters "$5" && perftest_latencies "$3" | sed "s/^/$1 /"
}

job_verbs_bandwidth() {
    local size
    for size in "${@:5}"; do
        run_perftest "$3" ib_read_bw --size "$size" --iters "$4" || return
        perftest_bandwidths "$3" | sed "s/^/$1 /"
    done
}

# operations_in STACK LOG PROGRAM OPTION...: the work requests that the adapter counted.
operations_in() {
    # shellcheck disable=SC2034  # run_job reads it
    local ADAPTER_OPTIONS=(--report "$2.json")
    run_mpi "$1" "$2" "$BUILD_DIR/osu/$3" "${@:4}" &&
        jq '.operations | del(.reg_mr) | add' "$2.json"
}

# operations_per_message STACK LOG PROGRAM SIZE MESSAGES_PER_ITERATION ITERATIONS
# The difference between a run and one twice as long leaves out start-up and warm-up.
operations_per_message() {
    local short long
    short=$(operations_in "$1" "$2" "$3" -m "$4:$4" -i "$6") &&
        long=$(operations_in "$1" "$2" "$3" -m "$4:$4" -i $((2 * $6))) &&
        awk "BEGIN { print \"operations_${3#osu_}\", $4, ($long - $short) / ($5 * $6) }"
}

job_operations() {
    operations_per_message "$2" "$3" osu_latency 8 2 10000 &&
        operations_per_message "$2" "$3" osu_latency 1048576 2 200 &&
        operations_per_message "$2" "$3" osu_bw 8 64 1000
}

job_instructions() {
    count_instructions "$2" "${3%/*}/callgrind-$2" | awk '{
        print "instructions_send", 8, $1; print "instructions_receive", 8, $2
        print "instructions_window", 8, $3; print "instructions_single", 8, $4 }'
}

# Each batch in a deep queue is set against the batch of the same number in a shallow one.
job_patterns() {
    count_patterns "$2" "${3%/*}/callgrind-patterns-$2" | awk '
        { print "pattern_" $1, $2, $3; split($1, queue, "_"); batch = batches[$1]++ }
        queue[2] == 300 { shallow[queue[1], batch] = $3 }
        queue[2] == 30000 { print "growth_" queue[1], $2, $3 / shallow[queue[1], batch] }'
}
