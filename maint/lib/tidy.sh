# shellcheck shell=bash
# clang-tidy, which is slow enough to run in parallel and to remember what has passed.

# Prints MPICH's own preprocessor flags, one a line. Its headers become system headers, whose
# findings are not ours to mend.
mpich_flags() {
    # shellcheck disable=SC2016  # make expands these
    local rule='flags: ; @printf "%s\n" $(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS)'
    [[ -f $MPICH_ENTRY/stage.stamp ]] || die "MPICH is not built. Run maint/quickstart --build-only."
    make -s -C "$MPICH_ENTRY/obj" --old-file=Makefile --eval "$rule" flags |
        sed -E "\\|^-I/usr/include$|d; s|^-I/|-isystem/|; s|^-I|-isystem$MPICH_ENTRY/obj/|"
}

# Reads the names of files, and prints what to analyse. As in the build, a folder's C++ is one unit,
# which is named by the folder. A program's main file stands alone.
tidy_units() {
    local file
    while read -r file; do
        if [[ -d $file ]]; then
            echo "$file/"
        elif [[ $file == *.c ]] || has_main "$file"; then
            echo "$file"
        else
            echo "${file%/*}/"
        fi
    done | LC_ALL=C sort -u
}

has_main() { grep -q '^int main(' "$1"; }

# join_folder FOLDER/: some checks pass over included files, so the text itself is joined.
join_folder() {
    local file
    for file in "$1"*.cpp; do
        has_main "$file" || { echo "#line 1 \"$file\"" && cat "$file"; }
    done
}

# name_true_lines JOINED: clang-tidy ignores #line, so its findings are put right here.
name_true_lines() {
    awk -F: -v OFS=: -v joined="$1" '
        NR == FNR {
            if (/^#line 1 "/) { split($0, quoted, "\""); start = FNR }
            place[FNR] = quoted[2] ":" FNR - start
            next
        }
        $1 == joined { $0 = place[$2] substr($0, length($1 ":" $2) + 1) }
        { print }' "$1" -
}

# compile_flags WORK UNIT: prints them, one a line.
compile_flags() {
    printf '%s\n' -Iinclude -Isrc -Itest -I. "-iquote${2%/*}"
    if [[ $2 == src/netmod/* ]]; then
        cat "$1/mpich-flags"
        return
    fi
    echo "-isystem$MPICH_ENTRY/stage$PLACEHOLDER_PREFIX/include"
    pkg-config --cflags libibverbs hwloc | xargs -r -n 1
    [[ $2 == *.c ]] || printf '%s\n' -std=c++20 -DIBNEM_DEBUG
}

# tidy_key FILE FLAG...: a name for everything that decides the verdict on FILE.
tidy_key() {
    local sources
    sources=$(gcc -M -MG -MT '' "$@") || return
    {
        echo "${@:2}"
        clang-tidy --version | grep version
        cat .clang-tidy
        tr -d ':\134' <<<"$sources" | xargs cat
    } 2>&1 | digest
}

# tidy_unit WORK UNIT
tidy_unit() {
    local file=$2 flags proof
    if [[ $2 == */ ]]; then
        file=$1/${2}joined.cpp
        join_folder "$2" >"$file"
    fi
    mapfile -t flags < <(compile_flags "$@")
    proof=$CACHE_DIR/tidy/$(tidy_key "$file" "${flags[@]}") || return
    [[ ! -e $proof ]] || return 0
    # No Makefile of ours compiles C, so here is where its warnings become errors.
    if [[ $file == *.c ]]; then
        gcc -O2 -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror "${flags[@]}" \
            -c "$file" -o /dev/null || return
    else
        flags+=(-Wthread-safety)
    fi
    # MPICH was configured with gcc, whose _Float16 clang 14 lacks on x86-64.
    [[ $file != src/netmod/* ]] || flags+=(-D_Float16=float)
    clang-tidy --quiet --config-file=.clang-tidy "$file" -- "${flags[@]}" |
        name_true_lines "$file" && touch "$proof"
}

# tidy_in_parallel WORK UNIT...: leaves each unit's findings and verdict in WORK.
tidy_in_parallel() {
    local work=$1 unit running=0
    shift
    mkdir -p "$CACHE_DIR/tidy"
    choose_mpich_entry ''
    with_lock "$MPICH_ENTRY.lock" mpich_flags >"$work/mpich-flags"
    for unit; do
        ((running++ < MAKE_JOBS)) || wait -n || :
        echo "analysing $unit"
        mkdir -p "$work/$unit"
        (tidy_unit "$work" "$unit" && touch "$work/$unit/passed") >"$work/$unit/findings" 2>&1 &
    done
    wait
}

# tidy_verdict WORK UNIT
tidy_verdict() {
    cat "$1/$2/findings"
    [[ -e $1/$2/passed ]]
}
