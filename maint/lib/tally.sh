# shellcheck shell=bash
# Runs the lanes of maint/check and adds up their results. A lane is a function that runs in a
# subshell, so it reports through a file, with one "lane passed failed skipped" line per suite.

start_lanes() {
    TALLY=$LOG_DIR/check.tally
    mkdir -p "$LOG_DIR"
    : >"$TALLY"
}

count() { echo "$lane $1 $2 ${3-0}" >>"$TALLY"; }

# totals [LANE]: prints "passed failed skipped".
totals() {
    awk -v lane="${1-}" '!lane || $1 == lane { p += $2; f += $3; s += $4 }
        END { print p + 0, f + 0, s + 0 }' "$TALLY"
}

# run_suite COMMAND...: counts a suite that ends with "N passed, N failed". One that crashes,
# hangs, runs no test or contradicts its own exit status counts as a failure.
run_suite() {
    local start suite status=0 closing suite_passed suite_failed suite_skipped
    echo "==> $*"
    start=$(stat -c %s "$lane_log")
    # timeout makes a process group, to end a hung suite whole. Ctrl-C has to be passed on to it.
    # The lane then dies of the signal itself, or bash would go on with the next lane.
    timeout --kill-after=10 "$SUITE_TIME_LIMIT" "$@" &
    suite=$!
    trap 'kill "$suite"; trap - INT; kill -INT $BASHPID; exit 130' INT TERM
    wait "$suite" || status=$?
    trap - INT TERM
    # The test that was asked for may be in another suite of the lane.
    [[ -z ${IBNEM_TEST-} || $status != 77 ]] || return 0
    closing=$(tail -c +$((start + 1)) "$lane_log" |
        sed -nE 's/^([0-9]+) passed, ([0-9]+) failed(, ([0-9]+) skipped)?$/\1 \2 \4/p' | tail -n 1)
    read -r suite_passed suite_failed suite_skipped <<<"${closing:-0 0}"
    if ((suite_failed == 0 && (status != 0 || suite_passed == 0))); then
        ((status != 124)) || echo "not ok - $1 reached its time limit"
        echo "not ok - $1 ended with status $status after $suite_passed reported passes"
        suite_failed=1
    fi
    count "$suite_passed" "$suite_failed" "${suite_skipped:-0}"
}

skip_suite() {
    echo "ok - $* # SKIP"
    count 0 0 1
}

# report_lane LANE SECONDS
report_lane() {
    local passed failed log=$LOG_DIR/check-$1.log
    read -r passed failed _ < <(totals "$1")
    sed -nE 's/^ok [0-9 ]*- (.*) # SKIP$/    skipped: \1/p' "$log"
    if ((failed > 0)); then
        awk '!/^ok /' "$log" | tail -n 80 | sed 's/^/    | /'
        echo "    $1 FAILED: $failed of $((passed + failed)). The log is $log"
    else
        [[ -z ${IBNEM_TEST-} ]] || sed -nE 's/^(ok|#) /    &/p' "$log"
        echo "    $1 ok: $passed in $2 s"
    fi
}

# run_lane NAME TITLE: runs the function lane_NAME.
run_lane() {
    local lane=$1 lane_log=$LOG_DIR/check-$1.log start=$SECONDS
    attempt "$lane: $2" "check-$lane" "lane_$lane"
    ((STEP_STATUS == 0)) || count 0 1
    report_lane "$lane" $((SECONDS - start))
}

finish_lanes() {
    local passed failed skipped closing lane failed_lanes
    read -r passed failed skipped < <(totals)
    mapfile -t failed_lanes < <(awk '$3 > 0 && !seen[$1]++ { print $1 }' "$TALLY")
    for lane in "${failed_lanes[@]}"; do
        awk -v lane="$lane" '/^not ok / && ++shown <= 5 { print lane ": " $0 }' "$LOG_DIR/check-$lane.log"
    done
    ((failed == 0)) || say "to repeat the lanes that failed: maint/check ${*:+$* }${failed_lanes[*]}"
    if [[ ${IBNEM_TEST-} ]] && ((passed + failed + skipped == 0)); then
        say "no test of those lanes is named \"$IBNEM_TEST\". Give the whole name, or use *."
        failed=1
    fi
    closing="$passed passed, $failed failed"
    ((skipped == 0)) || closing+=", $skipped skipped"
    echo "$closing"
    ((failed == 0)) || exit 1
}
