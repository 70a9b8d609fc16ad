# shellcheck shell=bash
# Runs the lanes of maint/check and adds up their results. A lane is a function that runs in a
# subshell, so it reports through a file, with one "passed failed skipped" line per suite.

passed=0 failed=0 skipped=0 failed_lanes=()

count() { echo "$1 $2 ${3-0}" >>"$lane_log.tally"; }

# run_suite COMMAND...: counts a suite that ends with "N passed, N failed". One that crashes,
# hangs, runs no test or contradicts its own exit status counts as a failure.
run_suite() {
    local start suite status=0 closing suite_passed suite_failed suite_skipped
    echo "==> $*"
    start=$(stat -c %s "$lane_log")
    # timeout makes a process group, to end a hung suite whole. Ctrl-C has to be passed on to it.
    timeout --kill-after=10 "$SUITE_TIME_LIMIT" "$@" &
    suite=$!
    trap 'kill "$suite"; exit 130' INT TERM
    wait "$suite" || status=$?
    trap - INT TERM
    closing=$(tail -c +$((start + 1)) "$lane_log" |
        sed -nE 's/^([0-9]+) passed, ([0-9]+) failed(, ([0-9]+) skipped)?$/\1 \2 \4/p' | tail -n 1)
    read -r suite_passed suite_failed suite_skipped <<<"${closing:-0 0}"
    if ((suite_failed == 0 && (status != 0 || suite_passed == 0))); then
        ((status != 124)) || echo "FAIL  $1 reached its time limit"
        echo "FAIL  $1 ended with status $status after $suite_passed reported passes"
        suite_failed=1
    fi
    count "$suite_passed" "$suite_failed" "${suite_skipped:-0}"
}

skip_suite() {
    echo "SKIP  $*"
    count 0 0 1
}

# run_lane NAME TITLE: runs the function lane_NAME.
run_lane() {
    local name=$1 start=$SECONDS lane_passed lane_failed lane_skipped
    lane_log=$LOG_DIR/check-$name.log
    mkdir -p "$LOG_DIR"
    : >"$lane_log.tally"
    attempt "$name: $2" "check-$name" "lane_$name"
    ((STEP_STATUS == 0)) || count 0 1
    read -r lane_passed lane_failed lane_skipped < <(
        awk '{ p += $1; f += $2; s += $3 } END { print p + 0, f + 0, s + 0 }' "$lane_log.tally")
    rm "$lane_log.tally"
    sed -n 's/^SKIP/    &/p' "$lane_log"
    if ((lane_failed > 0)); then
        failed_lanes+=("$name")
        awk '!/^ok /' "$lane_log" | tail -n 80 | sed 's/^/    | /'
        echo "    FAILED: $lane_failed of $((lane_passed + lane_failed)). The log is $lane_log"
    else
        echo "    ok: $lane_passed in $((SECONDS - start)) s"
    fi
    passed=$((passed + lane_passed))
    failed=$((failed + lane_failed))
    skipped=$((skipped + lane_skipped))
}

finish_lanes() {
    local closing="$passed passed, $failed failed" name
    ((skipped == 0)) || closing+=", $skipped skipped"
    for name in "${failed_lanes[@]}"; do
        awk -v lane="$name" '/^FAIL / && ++shown <= 5 { print lane ": " $0 }' "$LOG_DIR/check-$name.log"
    done
    ((failed == 0)) || say "to repeat the lanes that failed: maint/check ${*:+$* }${failed_lanes[*]}"
    echo "$closing"
    ((failed == 0)) || exit 1
}
