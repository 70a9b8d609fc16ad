# shellcheck shell=bash
# Reports in TAP for the test/*/run scripts. Use it like this:
#
#   . "$(dirname "$0")/../lib.sh"
#   check "what should hold" COMMAND [ARGUMENT...]    # passes if COMMAND, or a function, exits 0
#   finish                                            # last: the plan, the totals and the status
#
# A check's output is shown only if it fails. A function runs in a subshell and stops at its first
# failing command, except for one negated with "!": use `refute COMMAND` for that. `pass` and `fail`
# report results found in other ways. $scratch is a folder, removed at exit.
#
# If IBNEM_TEST is set, only the tests run whose name it is, or matches as a shell pattern.

passed=0
failed=0
skipped=0
postponed_checks=''
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# shellcheck disable=SC2053  # a pattern
is_selected() { [[ -z ${IBNEM_TEST-} || $1 == "$IBNEM_TEST" || $1 == $IBNEM_TEST ]]; }

tap_result() { echo "$1 $((passed + failed + skipped)) - $2${3:+ # $3}"; }

# Shows standard input as TAP comments, which no line of it can turn into a result.
diagnose() { awk '{ print "#   " $0 }'; }

# pass NAME [REMARK]
pass() {
    passed=$((passed + 1))
    tap_result ok "$@"
}

# fail NAME [REMARK]
fail() {
    failed=$((failed + 1))
    tap_result "not ok" "$@"
}

# skip "NAME: REASON": for what this machine cannot run, never for what fails.
skip() {
    is_selected "${1%%: *}" || return 0
    skipped=$((skipped + 1))
    tap_result ok "$1" SKIP
}

# skip_all REASON: ends a suite that this machine cannot run. maint/check installs what each suite
# needs, and so counts this as a failure.
skip_all() {
    echo "1..0 # SKIP $1"
    exit 0
}

# needs COMMAND...
needs() {
    local tool
    for tool; do command -v "$tool" >/dev/null || skip_all "$tool is not installed"; done
}

run_check() {
    local check_name=$1 check_options=$- check_start=$SECONDS check_status
    shift
    set +e
    (
        set -e
        unset IBNEM_TEST # a suite that the check runs must run whole
        "$@"
    ) </dev/null >"$scratch/.check-output" 2>&1
    check_status=$?
    [[ $check_options != *e* ]] || set -e
    if ((check_status == 0)); then
        pass "$check_name" "$((SECONDS - check_start)) s"
        [[ -z ${IBNEM_TEST-} ]] || diagnose <"$scratch/.check-output"
    else
        fail "$check_name" "exit status $check_status, $((SECONDS - check_start)) s"
        tail -n 60 "$scratch/.check-output" | diagnose
    fi
}

# Must not be called as part of a condition, where the shell would ignore "set -e".
check() {
    is_selected "$1" || return 0
    eval "$postponed_checks"
    postponed_checks=''
    run_check "$@"
}

# A check whose products later ones use, such as a build. It also runs when any of those is selected.
prerequisite() {
    if is_selected "$1"; then check "$@"; else postponed_checks+="run_check ${*@Q};"; fi
}

refute() {
    "$@" || return 0
    echo "should have failed: $*"
    return 1
}

# with_exact_heap COMMAND...: mallinfo2 counts the free chunks in glibc's thread caches as in use.
with_exact_heap() { GLIBC_TUNABLES=glibc.malloc.tcache_count=0 "$@"; }

# A run that checked nothing has failed. Status 77 tells maint/check that the test it was asked for
# may be in another suite.
finish() {
    local closing
    if [[ ${IBNEM_TEST-} ]] && ((passed + failed + skipped == 0)); then
        echo "1..0 # SKIP no test here is named \"$IBNEM_TEST\". Give the whole name, or use *."
        exit 77
    fi
    ((passed + failed > 0)) || fail "no test ran"
    echo "1..$((passed + failed + skipped))"
    closing="$passed passed, $failed failed"
    ((skipped == 0)) || closing+=", $skipped skipped"
    echo "$closing"
    ((failed == 0)) || exit 1
}
