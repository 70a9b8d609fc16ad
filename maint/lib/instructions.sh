# shellcheck shell=bash
# What a message costs an MPI library in instructions, by callgrind, on the software adapter.

readonly BATCHES=15

prepare_counting() {
    need_packages valgrind
    need_tools valgrind
    build_race_program lockstep
}

# count_instructions STACK FOLDER: leaves callgrind's files in FOLDER. Prints a line for each batch,
# of instructions per message: sending in windows, receiving in windows, their sum, and the sum for
# single messages.
count_instructions() {
    local stack=$1 folder=$2 dump
    rm -rf "$folder"
    mkdir -p "$folder"
    run_mpi "$stack" "$folder/log" valgrind --quiet --tool=callgrind --instr-atstart=no \
        --compress-strings=no --compress-pos=no "--callgrind-out-file=$folder/rank%q{PMI_RANK}" \
        "$RACE_PROGRAMS/lockstep" "$folder/barrier" $BATCHES ||
        die "counting the instructions of $stack failed. The log is $folder/log"
    rm "$folder"/{barrier,rank0,rank1}
    for ((dump = 1; dump <= BATCHES; dump++)); do
        printf '%s\n' "$folder"/rank{0,1}.{$dump,$((BATCHES + dump))} |
            xargs -d '\n' -n 1 awk -f "$ROOT_DIR/maint/racing/outside-adapter.awk" | xargs |
            awk '$1 $3 $5 $7 != "windowsinglewindowsingle" { exit 1 } { print $2, $6, $2 + $6, $4 + $8 }' ||
            die "callgrind's files in $folder are not whole. The log is $folder/log"
    done
}

# median_of_column NUMBER FILE
median_of_column() { cut -d ' ' -f "$1" "$2" | median; }
