# shellcheck shell=bash
# The judges of the benchmarks turn down what they should.

. "$ROOT_DIR/test/osu/verdict.sh"

for ((size = 1; size <= LARGEST; size *= 2)); do echo "$size 1.50 Pass"; done >"$WORK/table"

# judge_edited JUDGE SED_SCRIPT
judge_edited() {
    sed "$2" "$WORK/table" >"$WORK/edited"
    "$1" "$WORK/edited"
}

check "a whole table is accepted" covers_all_sizes "$WORK/table"
check "a table with a gap is not" refute judge_edited covers_all_sizes '/^4096 /d'
check "a table that ends early is not" refute judge_edited covers_all_sizes "/^$LARGEST /d"
check "a table that starts late is not" refute judge_edited covers_all_sizes 1,3d
check "a table of passes is accepted" every_row_passed "$WORK/table"
check "a table with one failure is not" refute judge_edited every_row_passed '5s/Pass/Fail/'
check "an empty table is not" refute judge_edited every_row_passed d

# two_ranks_carried COUNTERS...: one JSON object for each process.
two_ranks_carried() {
    local folder counters
    folder=$(mktemp -d -p "$WORK")
    for counters; do echo "$counters" >"$(mktemp -p "$folder" --suffix=.json)"; done
    netmod_carried "$folder" 2
}

busy='{"connections": 1, "packets_sent": 9}'
check "two busy ranks show traffic" two_ranks_carried "$busy" "$busy"
check "a silent rank does not" \
    refute two_ranks_carried "$busy" '{"connections": 1, "packets_sent": 0}'
check "a rank without those counters does not" refute two_ranks_carried "$busy" '{}'
check "a missing rank does not" refute two_ranks_carried "$busy"
check "no counters at all do not" refute two_ranks_carried
