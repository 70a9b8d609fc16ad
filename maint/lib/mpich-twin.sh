# shellcheck shell=bash
# A rival that differs from our MPICH in its device alone: ch4:ucx, from the same source and with
# the same compiler and options. The measured programs are C, so it has no Fortran or C++.

make_twin() {
    local prefix=$1 work=$1.build
    rm -rf "$prefix" "$work"
    unpack_pinned_mpich "$work"
    cd "$work" || return
    ./configure "--prefix=$prefix" --with-device=ch4:ucx \
        "--with-ucx=$(pkg-config --variable=prefix ucx)" \
        "--with-hwloc=$(pkg-config --variable=prefix hwloc)" "${MPICH_CODE_OPTIONS[@]}" \
        --disable-fortran --disable-cxx
    make -j"$MAKE_JOBS"
    make install
    rm -rf "$work"
    touch "$prefix/whole.stamp"
}

install_twin_if_missing() {
    [[ ! -f $1/whole.stamp ]] || return 0
    need_packages libucx-dev
    pkg-config --exists ucx ||
        die "pkg-config finds no UCX. Install its headers, or leave twin out of --stacks."
    with_lock "$CACHE_DIR/download.lock" download_mpich_if_missing
    step "Building MPICH with ch4:ucx (about 10 minutes on two cores, kept in $CACHE_DIR)" \
        mpich-twin make_twin "$1"
}

define_twin() {
    local prefix
    prefix=$CACHE_DIR/twin-$({ echo "$MPICH_SHA256" "${MPICH_CODE_OPTIONS[@]}" && describe_toolchain; } | digest)
    with_lock "$prefix.lock" install_twin_if_missing "$prefix"
    define_rival_in twin "$prefix"
}
