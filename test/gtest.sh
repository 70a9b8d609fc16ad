# shellcheck shell=bash
# Counts the cases of a GoogleTest program one by one. Read lib.sh first.

# gtest LABEL COMMAND...: the command must run at least one case, and exit with 0.
gtest() {
    # shellcheck disable=SC2154  # lib.sh sets it
    local label=$1 log=$scratch/gtest.log status=0 name
    shift
    timeout -k 5 300 "$@" </dev/null >"$log" 2>&1 || status=$?
    while read -r name; do pass "$label$name"; done < <(sed -n 's/^\[       OK \] //p' "$log")
    while read -r name; do fail "$label$name"; done < <(sed -n 's/^\[  FAILED  \] \(.* ms)\)$/\1/p' "$log")
    while read -r name; do skip "$label$name"; done < <(sed -n 's/^\[  SKIPPED \] \(.* ms)\)$/\1/p' "$log")
    if ((status != 0)) || ! grep -q '^\[ RUN  ' "$log"; then
        grep -q '^\[  FAILED  \]' "$log" || fail "$label$* (exit status $status)"
        grep -vE '^\[ +(RUN|OK) +\]' "$log" | tail -n 80 | sed 's/^/      | /'
    fi
}
