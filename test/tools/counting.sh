# shellcheck shell=bash
# shellcheck disable=SC2016  # the quoted code is for another shell
# No failure gets lost on its way to the closing line of a suite or of maint/check.

suite() { bash -c ". '$ROOT_DIR/test/lib.sh'; . '$ROOT_DIR/test/gtest.sh'; $1; finish"; }

check "a suite counts its passes" says "2 passed, 0 failed" suite 'check a true; check b true'
check "a suite goes on after a failure" \
    refuses "1 passed, 1 failed" suite 'set -e; check a false; check b true'
check "a failure in the middle of a function counts" \
    refuses "0 passed, 1 failed" suite 'f() { false; true; }; check a f'
check "an empty suite fails" refuses "0 passed, 1 failed" suite :

# proved BODY: a suite, as a standard reader of TAP judges it.
proved() {
    suite "$1" >"$WORK/results.tap" || :
    prove --norc --exec cat "$WORK/results.tap"
}

check "a suite speaks TAP" says "Tests=2," proved 'check a true; skip "b: no reason"'
check "a failure is one in TAP too" refuses "Failed test:  2" proved 'check a true; check b false'
check "what a failed test prints is no result" \
    refuses "Tests: 1 Failed: 1" proved 'check a sh -c "echo ok 2; false"'
check "a suite that stops halfway fails in TAP" refuses "No plan" proved 'check a true; exit 0'
check "a suite that lacks a tool says so" says "skipped: absent is not" proved 'needs sh absent'

only() { IBNEM_TEST=$1 "${@:2}"; }

check "a test runs alone, by its whole name" \
    says "1 passed, 0 failed" only 'seed [1]' suite 'check "seed [1]" true; check "seed [1]0" false'
check "a pattern selects several" \
    says "2 passed, 0 failed" only 'a*' suite 'check a true; check b false; check ab true'
check "a selected test gets the prerequisites before it, and no others" says "2 passed, 0 failed" \
    only b suite 'prerequisite a touch "$scratch/a b"; check b ls "$scratch/a b"; prerequisite c false'
check "a name that no test has is an error" refuses 'named "b"' only b suite 'check a true'

cat >"$WORK/cases.cpp" <<'END'
#include <gtest/gtest.h>
TEST(Case, Passes) {}
TEST(Case, Fails) { FAIL(); }
TEST(Case, Skips) { GTEST_SKIP(); }
TEST(Later, Crashes) { abort(); }
END
prerequisite "a GoogleTest program builds" \
    "${CXX:-g++}" -o "$WORK/cases" "$WORK/cases.cpp" -lgtest_main -lgtest -pthread
check "GoogleTest's cases count one by one" refuses "1 passed, 1 failed, 1 skipped" \
    suite "gtest '' $WORK/cases --gtest_filter='Case.*'"
check "one of them runs alone, by its label and name" says "1 passed, 0 failed" \
    only '(b) Case.Passes' suite "gtest '(a) ' $WORK/cases; gtest '(b) ' $WORK/cases"
check "one that crashes is named" \
    refuses "begun: Later.Crashes" suite "ulimit -c 0; gtest '' $WORK/cases"

# lanes BODY...: runs a lane for each BODY, as maint/check does.
lanes() {
    bash -c 'set -euo pipefail
        for file in common steps tally; do . "$0/maint/lib/$file.sh"; done
        LOG_DIR=$1 SUITE_TIME_LIMIT=1
        start_lanes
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
check "a test may be in any suite of its lane" \
    says "3 passed, 0 failed" only a lanes "run_suite sh -c 'exit 77'; $passing"
check "a test that is in none fails the run" \
    refuses "0 passed, 1 failed" only a lanes "run_suite sh -c 'exit 77'"
check "a suite that skips itself whole fails" \
    refuses "0 passed, 1 failed" lanes 'run_suite echo "1..0 # SKIP spin is not installed"'
check "a hung suite is ended" refuses "time limit" lanes 'run_suite sleep 30'
check "a failed step names itself and its log" \
    refuses "the step \"Baking\" failed. Its log is $WORK/logs/oven.log" \
    lanes 'step Baking oven false'
