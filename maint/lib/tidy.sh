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

# compile_flags WORK FILE: prints them, one a line.
compile_flags() {
    printf '%s\n' -Iinclude -Isrc -Itest -I.
    if [[ $2 == src/netmod/* ]]; then
        cat "$1/mpich-flags"
        return
    fi
    echo "-isystem$MPICH_ENTRY/stage$PLACEHOLDER_PREFIX/include"
    pkg-config --cflags libibverbs hwloc | xargs -r -n 1
    [[ $2 == *.c ]] || printf '%s\n' -std=c++20 -DIBNEM_DEBUG -Wthread-safety
}

# tidy_key FILE FLAG...: a name for everything that decides the verdict on FILE.
tidy_key() {
    {
        echo "$@"
        clang-tidy --version | grep version
        clang-tidy --dump-config "$1" -- | grep -v '^User:'
        gcc -M -MG -MT '' "$@" | tr -d ':\134' | xargs cat
    } 2>&1 | digest
}

# tidy_file WORK FILE
tidy_file() {
    local file=$2 flags proof
    mapfile -t flags < <(compile_flags "$@")
    proof=$CACHE_DIR/tidy/$(tidy_key "$file" "${flags[@]}")
    [[ ! -e $proof ]] || return 0
    # No Makefile of ours compiles C, so here is where its warnings become errors.
    if [[ $file == *.c ]]; then
        gcc -O2 -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror "${flags[@]}" \
            -c "$file" -o /dev/null || return
    fi
    # MPICH was configured with gcc, whose _Float16 clang 14 lacks on x86-64.
    [[ $file != src/netmod/* ]] || flags+=(-D_Float16=float)
    clang-tidy --quiet "$file" -- "${flags[@]}" && touch "$proof"
}

# tidy_in_parallel WORK FILE...: leaves each file's findings and verdict in WORK.
tidy_in_parallel() {
    local work=$1 file running=0
    shift
    mkdir -p "$CACHE_DIR/tidy"
    choose_mpich_entry ''
    with_lock "$MPICH_ENTRY.lock" mpich_flags >"$work/mpich-flags"
    for file; do
        ((running++ < MAKE_JOBS)) || wait -n || :
        echo "analysing $file"
        mkdir -p "$work/$file"
        (tidy_file "$work" "$file" && touch "$work/$file/passed") >"$work/$file/findings" 2>&1 &
    done
    wait
}

# tidy_verdict WORK FILE
tidy_verdict() {
    cat "$1/$2/findings"
    [[ -e $1/$2/passed ]]
}
