# shellcheck shell=bash
# shellcheck disable=SC2016  # the quoted code is for another shell
# No failure gets lost on its way to the closing line of a suite or of maint/check.

suite() { bash -c ". '$ROOT_DIR/test/lib.sh'; $1; finish"; }

check "a suite counts its passes" says "2 passed, 0 failed" suite 'check a true; check b true'
check "a suite goes on after a failure" \
    refuses "1 passed, 1 failed" suite 'set -e; check a false; check b true'
check "a failure in the middle of a function counts" \
    refuses "0 passed, 1 failed" suite 'f() { false; true; }; check a f'
check "an empty suite fails" refuses "0 passed, 1 failed" suite :

# lanes BODY...: runs a lane for each BODY, as maint/check does.
lanes() {
    bash -c 'set -euo pipefail
        for file in common steps tally; do . "$0/maint/lib/$file.sh"; done
        LOG_DIR=$1 SUITE_TIME_LIMIT=1
        for body in "${@:2}"; do
            eval "lane_trial() { $body; }"
            run_lane trial "a trial"
        done
        finish_lanes' "$ROOT_DIR" "$WORK/logs" "$@"
}

passing='run_suite echo "3 passed, 0 failed"'

check "lanes are summed" says "6 passed, 0 failed" lanes "$passing" "$passing"
check "skips are summed" says "4 passed, 0 failed, 2 skipped" \
    lanes "$passing" 'run_suite echo "1 passed, 0 failed, 2 skipped"'
check "a failed build stops its lane alone" \
    refuses "3 passed, 1 failed" lanes "false; $passing" "$passing"
check "failures count though the suite exits 0" \
    refuses "1 passed, 2 failed" lanes 'run_suite echo "1 passed, 2 failed"'
check "a bad status counts though the suite reports no failure" \
    refuses "1 passed, 1 failed" lanes 'run_suite sh -c "echo 1 passed, 0 failed; exit 3"'
check "a silent suite does not inherit the last one's count" \
    refuses "3 passed, 1 failed" lanes "$passing; run_suite true"
check "a hung suite is ended" refuses "time limit" lanes 'run_suite sleep 30'
check "a failed step names itself and its log" \
    refuses "the step \"Baking\" failed. Its log is $WORK/logs/oven.log" \
    lanes 'step Baking oven false'
