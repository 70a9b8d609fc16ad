# shellcheck shell=bash
# Judges a benchmark's output. Some of OSU's programs exit 0 after a failed validation.

readonly LARGEST=4194304

# covers_all_sizes OUTPUT: a row for each power of two, from one element up to LARGEST.
covers_all_sizes() {
    awk -v largest=$LARGEST '
        $1 ~ /^[0-9]+$/ { if (size ? $1 != 2 * size : $1 > 4) gap = 1; size = $1 }
        END { exit gap || size != largest }' "$1" && return
    echo "some sizes up to $LARGEST are missing"
    return 1
}

# has_a_figure OUTPUT: for the benchmarks that have no message size.
has_a_figure() {
    grep -qE '^[0-9 ]*[0-9]\.[0-9]+' "$1" && return
    echo "no figure was printed"
    return 1
}

# every_row_passed OUTPUT
every_row_passed() {
    awk '$1 ~ /^[0-9]+$/ { rows++; if ($NF != "Pass") bad = 1 } END { exit bad || !rows }' "$1" &&
        return
    echo "not every size passed validation"
    return 1
}

# atomics_passed OUTPUT: the atomic operations report once, at the end.
atomics_passed() {
    grep -q '^PASSED: All' "$1" && ! grep -qi fail "$1" && return
    echo "the atomic operations did not pass validation"
    return 1
}
