# shellcheck shell=bash
# Counting for the test/*/run scripts. Use it like this:
#
#   . "$(dirname "$0")/../lib.sh"
#   check "what should hold" COMMAND [ARGUMENT...]    # passes if COMMAND, or a function, exits 0
#   finish                                            # last: "N passed, N failed" and the status
#
# A check's output is shown only if it fails. A function runs in a subshell and stops at its first
# failing command, except for one negated with "!": use `refute COMMAND` for that. `pass NAME`
# and `fail NAME` count results found in other ways. $scratch is a folder, removed at exit.

passed=0
failed=0
skipped=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

pass() {
    passed=$((passed + 1))
    echo "ok    $*"
}

fail() {
    failed=$((failed + 1))
    echo "FAIL  $*"
}

# For what this machine cannot run, never for what fails.
skip() {
    skipped=$((skipped + 1))
    echo "SKIP  $*"
}

# Must not be called as part of a condition, where the shell would ignore "set -e".
check() {
    local check_name=$1 check_options=$- check_start=$SECONDS check_status
    shift
    set +e
    (
        set -e
        "$@"
    ) </dev/null >"$scratch/.check-output" 2>&1
    check_status=$?
    [[ $check_options != *e* ]] || set -e
    if ((check_status == 0)); then
        pass "$check_name ($((SECONDS - check_start)) s)"
    else
        fail "$check_name (exit status $check_status, $((SECONDS - check_start)) s)"
        tail -n 60 "$scratch/.check-output" | sed 's/^/      | /'
    fi
}

refute() {
    "$@" || return 0
    echo "should have failed: $*"
    return 1
}

# A run that checked nothing has failed.
finish() {
    local closing
    ((passed + failed > 0)) || fail "no test ran"
    closing="$passed passed, $failed failed"
    ((skipped == 0)) || closing+=", $skipped skipped"
    echo "$closing"
    ((failed == 0)) || exit 1
}
