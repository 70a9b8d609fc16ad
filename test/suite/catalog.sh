# shellcheck shell=bash
# The suite's tests, as its own lists give them. A test's name is FOLDER/PROGRAM, and
# FOLDER/PROGRAM#N for the Nth entry of a program that is listed more than once.
# shellcheck disable=SC2154  # $scratch and $part

# list_folder FOLDER/ LIST...: prints "FOLDER/PROGRAM RANKS KEY=VALUE..." for all that they lead to.
list_folder() {
    local folder=$1 program rest
    shift
    while read -r program rest; do
        if [[ -d $SUITE_DIR/$folder$program ]]; then
            list_folder "$folder$program/" "$@"
        else
            echo "$folder$program ${rest:-2}"
        fi
    done < <(sed -s -e 's/#.*//' -e '/^\s*$/d' -e "\$a\\" "${@/#/$SUITE_DIR/$folder}" 2>/dev/null)
}

list_part() {
    case $part in
    main) list_folder '' testlist testlist.dtp ;;
    algorithms) list_folder coll/ testlist.cvar testlist.collalgo ;; # the name depends on the release
    fault-tolerance) list_folder ft/ testlist ;;
    esac
}

# Prints "NAME RANKS KEY=VALUE..." for every test.
catalog() {
    list_part | awk '
        { line[NR] = $0; entries[$1]++ }
        END {
            for (i = 1; i <= NR; i++) {
                $0 = line[i]
                if (entries[$1] > 1) $1 = $1 "#" ++seen[$1]
                print
            }
        }'
}

# Prints the lines of a list file that are not comments.
list_entries() { grep -vE '^\s*(#|$)' "$1"; }

# named_by PATTERN: prints the tests of a folder, program or entry. A * stands for any text.
named_by() {
    local expression=${1%/}
    grep -oE "^${expression//\*/[^ ]*}([#/][^ ]*)? " "$scratch/catalog"
}

# select_tests PATTERN...: prints their entries. A pattern that begins with - takes tests away.
select_tests() {
    local pattern
    for pattern; do
        if [[ $pattern == -* ]]; then echo drop; else echo keep; fi
        named_by "${pattern#-}" || die "no test of the suite is named \"${pattern#-}\" (see --show)"
    done >"$scratch/selection"
    awk 'NR == FNR { if (/^(keep|drop)$/) action = $1; else verdict[$1] = action; next }
        verdict[$1] == "keep"' "$scratch/selection" "$scratch/catalog"
}

# read_reasons ARRAY FILE: fills an associative array by test, from lines of "PATTERN REASON".
# A pattern that begins with - takes tests out again.
read_reasons() {
    local -n reasons=$1
    local pattern reason name
    while read -r pattern reason; do
        [[ $reason ]] || die "$2 gives no reason for $pattern"
        [[ $pattern != -* ]] || reason=''
        # shellcheck disable=SC2034  # the caller's array
        while read -r name; do reasons["$name"]=$reason; done < <(named_by "${pattern#-}")
    done < <(list_entries "$2")
}
