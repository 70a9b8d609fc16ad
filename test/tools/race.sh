# shellcheck shell=bash
# maint/race: its arguments, its verdicts on made-up samples, and one short real race.

race=$ROOT_DIR/maint/race
echo one-host >"$WORK/hosts"

check "race: an unknown measure" refuses "latency,bw" "$race" --measures latancy
check "race: an unknown stack" refuses "NAME=PREFIX" "$race" --stacks ibnem,openmpi
check "race: a stack named twice" refuses "named twice" "$race" --stacks ibnem,ibnem
check "race: a rival that is no install" refuses "lacks bin/mpiexec" "$race" --stacks "mine=$WORK"
check "race: no rounds" refuses "from 1 up" "$race" --rounds 0
check "race: one host" refuses "fewer than two" "$race" --hosts "$WORK/hosts"

# The rival that is no install ends the race once the warning is out.
race_with_little_locked_memory() (
    local bound=()
    ((EUID != 0)) || bound=(setpriv --inh-caps=-ipc_lock --bounding-set=-ipc_lock)
    ulimit -l 64
    "${bound[@]}" "$race" --stacks "mine=$WORK"
)
check "race: warns of a low limit on locked memory" \
    refuses "locked-memory limit is 64 KiB" race_with_little_locked_memory

# samples STACK MEASURE SIZE FIGURE...
samples() { printf "$1 $2 $3 %s\n" "${@:4}"; }

# judged STATUS JQ_CONDITION: reports on the samples on standard input.
judged() {
    local folder=$WORK/judged status=0
    mkdir -p "$folder"
    cat >"$folder/samples.txt"
    printf '%s\n' adapter=paper rounds=15 stack:{ibnem,fast,slow,tcp}=none >"$folder/setup.txt"
    python3 -B "$ROOT_DIR/maint/racing/report.py" "$folder" || status=$?
    ((status == $1))
    jq --exit-status "def target(m; f): .targets[] | select(.measure == m and .smallest == f); $2" \
        "$folder/race.json"
}

# fifteen STACK MEASURE SIZE FIGURE
fifteen() { for _ in {1..15}; do samples "$@"; done; }

# Of 15 samples, the 4th and the 12th bound the median with 96.5% confidence.
interval_is_by_order() {
    samples ibnem latency 8 9 1 15 2 14 3 13 4 12 5 11 6 10 7 8 |
        judged 0 '.points[0].stacks.ibnem | .median == 8 and .interval == [4, 12]'
}
check "race: the interval of a median" interval_is_by_order

# latency_verdict STATUS VERDICT FIGURE...: ibnem's figures, against a best rival at 1.
latency_verdict() {
    {
        samples ibnem latency 8 "${@:3}"
        fifteen slow latency 8 2
        fifteen fast latency 8 1
        fifteen tcp latency 8 0.1
    } | judged "$1" "target(\"latency\"; 8) | .verdict == \"$2\" and .findings[0].against == \"fast\""
}
check "race: three bad rounds do not spoil a target" latency_verdict 0 met 0.6{0..9} 0.7 0.7 5 5 5
check "race: four leave it undecided" latency_verdict 0 undecided 0.6{0..9} 0.7 5 5 5 5
check "race: three lucky rounds do not save one" latency_verdict 1 MISSED 0.1 0.1 0.1 1.0{0..9} 1 1
check "race: five rounds decide nothing" latency_verdict 0 undecided 0.1 0.1 0.1 0.1 0.1

worst_size_decides() {
    {
        fifteen ibnem bw 8 200 && fifteen slow bw 8 50 && fifteen fast bw 8 100
        fifteen ibnem bw 64 80 && fifteen slow bw 64 100 && fifteen fast bw 64 50
    } | judged 1 '(target("bw"; 1) | .verdict == "MISSED" and
            [.findings[] | [.size, .against, .value.median]] == [[64, "slow", 0.8], [8, "fast", 2]])
        and (target("bw"; 1048576) | .verdict == "not measured")'
}
check "race: the worst size decides, against the best rival at that size" worst_size_decides

# Once unset, EPOCHREALTIME is a clock that the test moves. Only ibnem's jobs have counters to check.
# shellcheck disable=SC2034,SC2317  # used by the functions under test
startup_is_the_job_alone() (
    . "$ROOT_DIR/maint/lib/measure.sh"
    . "$ROOT_DIR/maint/lib/race-measures.sh"
    declare -A STACK_SETTINGS=([ibnem]='') STACK_LIBRARIES=([ibnem]='') STACK_MPIEXEC=([ibnem]='')
    unset EPOCHREALTIME
    EPOCHREALTIME=100
    run_job() { EPOCHREALTIME=100.25; }
    netmod_carried() { EPOCHREALTIME=109; }
    [[ $(job_startup startup ibnem "$WORK/startup.log") == "startup 0 250" ]]
)
check "race: start-up leaves out the check of the counters" startup_is_the_job_alone

# ibnem sends each message of a ping-pong as one packet, and now and then an acknowledgement.
short_race() {
    IBNEM_SKIP_PACKAGES=1 "$race" --rounds 2 --stacks ibnem,tcp --measures startup,operations \
        --output "$WORK/race"
    jq --exit-status '(.points[0] | .measure == "startup" and (.stacks.tcp.samples | length) == 2) and
        (.points[1] | .size == 8 and (.stacks.ibnem.median | . > 0.99 and . < 1.5))' "$WORK/race/race.json"
}
if [[ -x $BUILD_DIR/osu/osu_latency ]] && (($(nproc) > 1)); then
    check "race: a short one, of ibnem and tcp" short_race
else
    skip "a short race: it needs the OSU benchmarks and two CPUs"
fi
