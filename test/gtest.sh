# shellcheck shell=bash
# Reports the cases of a GoogleTest program one by one. Read lib.sh first.

# selected_cases LABEL COMMAND...: prints those that IBNEM_TEST selects, as a GoogleTest filter.
selected_cases() {
    local name
    "${@:2}" --gtest_list_tests </dev/null | awk '/^[^ ]/ { suite = $1 } /^  / { print suite $1 }' |
        while read -r name; do ! is_selected "$1$name" || echo "$name"; done | paste -sd:
}

# gtest LABEL COMMAND...: the command must run at least one case, and exit with 0.
gtest() {
    # shellcheck disable=SC2154  # lib.sh sets it
    local label=$1 log=$scratch/gtest.log status=0 filter verdict name duration
    shift
    if [[ ${IBNEM_TEST-} ]]; then
        filter=$(selected_cases "$label" "$@")
        [[ $filter ]] || return 0
        set -- "$@" "--gtest_filter=$filter"
    fi
    timeout -k 5 300 "$@" </dev/null >"$log" 2>&1 || status=$?
    while read -r verdict name duration; do
        case $verdict in
        OK) pass "$label$name" "$duration" ;;
        FAILED) fail "$label$name" "$duration" ;;
        SKIPPED) skip "$label$name" ;;
        esac
    done < <(sed -nE 's/^\[ +(OK|FAILED|SKIPPED) +\] ([^ ,]+).* \(([0-9]+ ms)\)$/\1 \2 \3/p' "$log")
    if ((status != 0)) || ! grep -q '^\[ RUN  ' "$log"; then
        grep -q '^\[  FAILED  \].* ms)$' "$log" || fail "$label$*" "exit status $status"
        # After a crash, the last RUN line is all that names the case.
        grep -q '^\[=*\] .* ran\.' "$log" ||
            sed -n 's/^\[ RUN  *\]/the last case begun:/p' "$log" | tail -n 1 | diagnose
        sed -E '/^\[ +(RUN|OK) +\]/d' "$log" | tail -n 80 | diagnose
    fi
}
