# shellcheck shell=bash
# What a message costs an MPI library in instructions, by callgrind, on the software adapter.

readonly BATCHES=15 PATTERN_BATCHES=7

# The jobs of maint/racing/exchange.c: a name, the ranks, and PATTERN:BYTES for each count.
readonly PATTERN_JOBS=(
    "pair    2 plain:8 plain:128 plain:1024 plain:8192 any_source:128 persistent:128 contiguous:128
               vector:128 probe:128 posted_300:128 posted_30000:128 unexpected_300:128 unexpected_30000:128"
    "threads 2 threads:128"
    "halo    4 halo:8 halo:1024 halo:8192"
)

prepare_counting() {
    need_packages valgrind
    need_tools valgrind
    build_race_program lockstep
    build_race_program exchange
}

# run_counted STACK FOLDER PROGRAM ARGUMENT...: leaves callgrind's files in FOLDER, as rankRANK.N.
run_counted() {
    local stack=$1 folder=$2
    rm -rf "$folder"
    mkdir -p "$folder"
    run_mpi "$stack" "$folder/log" valgrind --quiet --tool=callgrind --instr-atstart=no \
        --compress-strings=no --compress-pos=no "--callgrind-out-file=$folder/rank%q{PMI_RANK}" \
        "$RACE_PROGRAMS/$3" "$folder/barrier" "${@:4}" ||
        die "counting the instructions of $stack failed. The log is $folder/log"
    rm "$folder"/{barrier,rank?}
}

# Prints "PATTERN INSTRUCTIONS MILLISECONDS" for each of these files of callgrind's.
read_dumps() { printf '%s\0' "$@" | xargs -0 -n 1 awk -f "$ROOT_DIR/maint/racing/outside-adapter.awk"; }

# count_instructions STACK FOLDER: leaves callgrind's files in FOLDER. Prints a line for each batch,
# of instructions per message: sending in windows, receiving in windows, their sum, and the sum for
# single messages. Then come the milliseconds of those two sums.
count_instructions() {
    local stack=$1 folder=$2 dump
    run_counted "$stack" "$folder" lockstep $BATCHES
    for ((dump = 1; dump <= BATCHES; dump++)); do
        read_dumps "$folder"/rank{0,1}.{$dump,$((BATCHES + dump))} | xargs |
            awk '$1 $4 $7 $10 != "windowsinglewindowsingle" { exit 1 }
                { print $2, $8, $2 + $8, $5 + $11, $3 + $9, $6 + $12 }' ||
            die "callgrind's files in $folder are not whole. The log is $folder/log"
    done
}

# count_patterns STACK FOLDER: leaves callgrind's files in a folder for each job. Prints "PATTERN
# BYTES INSTRUCTIONS MILLISECONDS" for each batch: the mean of the ranks, for a send and a receive.
count_patterns() {
    # shellcheck disable=SC2034  # run_mpi reads CORES. Nothing is timed, and ranks may outnumber them
    local stack=$1 line job RANKS CORES=() folder dump
    for line in "${PATTERN_JOBS[@]}"; do
        read -ra job <<<"${line//$'\n'/}"
        folder=$2/${job[0]} RANKS=${job[1]}
        run_counted "$stack" "$folder" exchange $PATTERN_BATCHES "${job[@]:2}"
        for ((dump = 1; dump <= PATTERN_BATCHES * (${#job[@]} - 2); dump++)); do
            read_dumps "$folder"/rank?."$dump" | awk -F '[: ]' -v ranks="$RANKS" '
                { sum += $3; time += $4 } END { if (NR != ranks) exit 1; print $1, $2, sum / NR, time / NR }' ||
                die "callgrind's files in $folder are not whole. The log is $folder/log"
        done
    done
}

# median_of_column NUMBER FILE
median_of_column() { cut -d ' ' -f "$1" "$2" | median; }
