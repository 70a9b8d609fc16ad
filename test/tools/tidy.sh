# shellcheck shell=bash
# What clang-tidy has passed is remembered only until the file, or a header of it, changes.

. "$ROOT_DIR/maint/lib/tidy.sh"

# tidy_judges_anew FILE UNIT
tidy_judges_anew() {
    # shellcheck disable=SC2034,SC2153  # tidy_unit reads these, and WORK is no misspelling
    local CACHE_DIR=$WORK/tidy-cache MPICH_ENTRY=$WORK/no-mpich PLACEHOLDER_PREFIX=''
    local good='static inline int half(int x) { return x / 2; }'
    local bad='static inline int half(int x) { return x / x; }'
    mkdir -p "$CACHE_DIR/tidy" "$WORK/tidy/src/flow" "$WORK/findings/src/flow"
    cd "$WORK/tidy" && cp "$ROOT_DIR/.clang-tidy" . || return
    echo "$good" >src/flow/a.h
    echo '#include "flow/a.h"' >"$1"
    tidy_unit "$WORK/findings" "$2"
    echo "$bad" >src/flow/a.h
    refuses misc-redundant-expression tidy_unit "$WORK/findings" "$2"
    echo "$good" >src/flow/a.h
    echo "$bad" >"$1"
    refuses misc-redundant-expression tidy_unit "$WORK/findings" "$2"
}

check "clang-tidy looks again at C that has changed" tidy_judges_anew src/flow/a.c src/flow/a.c
check "clang-tidy looks again at C++ that has changed" tidy_judges_anew src/flow/a.cpp src/flow/
