# shellcheck shell=bash
# MPICH's test suite, unmodified, built in the cache. Its programs find libmpi through
# LD_LIBRARY_PATH, so one build serves every clone and prefix with the same mpi.h.
# shellcheck disable=SC2154  # $prefix, $here and $user_mpich

choose_suite_entry() {
    local fortran=no
    [[ ! -x $prefix/bin/mpifort ]] || fortran=f77,f90
    # The wrappers are named without a path, which the Makefiles would keep.
    suite_options=(--disable-maintainer-mode --disable-dependency-tracking --disable-shared
        --enable-threads=multiple --disable-cxx "--enable-fortran=$fortran"
        MPICC=mpicc MPIF77=mpif77 MPIFC=mpifort MPIEXEC=mpiexec)
    SUITE_DIR=$CACHE_DIR/suite-$({
        echo "${suite_options[@]}"
        if [[ $user_mpich ]]; then tree_state "$user_mpich/test/mpi"; else echo "$MPICH_SHA256"; fi
        cat "$prefix/include/mpi.h"
    } | digest)
}

configure_suite() {
    rm -rf "$SUITE_DIR"
    if [[ $user_mpich ]]; then
        copy_user_mpich "$user_mpich/test/mpi" "$SUITE_DIR"
    else
        mkdir -p "$SUITE_DIR"
        tar -xf "$CACHE_DIR/$MPICH_TARBALL" -C "$SUITE_DIR" --no-same-owner --strip-components=3 \
            "mpich-$MPICH_VERSION/test/mpi"
    fi
    cd "$SUITE_DIR" || return
    ./configure "${suite_options[@]}"
    # Most of the suite's time goes on filling and checking buffers, in these two.
    make -j"$MAKE_JOBS" -C dtpools CFLAGS=-O3
    make -j"$MAKE_JOBS" -C util CFLAGS=-O2
    touch configure.stamp
}

configure_suite_if_needed() {
    [[ ! -f $SUITE_DIR/configure.stamp ]] || return 0
    [[ $user_mpich ]] || with_lock "$CACHE_DIR/download.lock" download_mpich_if_missing
    step "Configuring MPICH's test suite" suite-configure configure_suite
}

# make_programs PROGRAM...: one that fails to build is left for its test to report.
make_programs() {
    local folder program targets
    while read -r folder; do
        targets=()
        for program; do [[ ${program%/*} != "$folder" ]] || targets+=("${program##*/}"); done
        # Fortran's modules are not safe to make in parallel.
        make -k -j"$([[ $folder == *f90* ]] && echo 1 || echo "$MAKE_JOBS")" -C "$SUITE_DIR/$folder" \
            LIBTOOL="$here/link-directly" CFLAGS=-O1 "${targets[@]}" || :
    done < <(printf '%s\n' "${@%/*}" | sort -u)
}

# build_programs_if_needed FOLDER/PROGRAM...
build_programs_if_needed() {
    local program missing=()
    while read -r program; do
        [[ -x $SUITE_DIR/$program ]] || missing+=("$program")
    done < <(printf '%s\n' "$@" | sort -u)
    ((${#missing[@]} == 0)) ||
        step "Building ${#missing[@]} of its programs" suite-make make_programs "${missing[@]}"
}
