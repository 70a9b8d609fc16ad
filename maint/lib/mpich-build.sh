# shellcheck shell=bash
# MPICH's build, kept in the cache and shared by all clones and prefixes. An entry holds:
#   src/    the grafted source           obj/    the build tree
#   ibnem/  libibnem and its headers     stage/  the result, installed for PLACEHOLDER_PREFIX
# No path of a clone or a prefix gets into an entry, so only a change of the glue costs a rebuild.

readonly PLACEHOLDER_PREFIX=/ibnem-prefix
readonly MPICH_CODE_OPTIONS=(--with-datatype-engine=dataloop --enable-fast=O2
    --enable-error-checking=all --enable-romio --disable-static)

describe_toolchain() {
    echo "${CC-}|${CFLAGS-}|${CXX-}|${CXXFLAGS-}|${CPPFLAGS-}|${LDFLAGS-}"
    ${CC:-gcc} -dumpmachine
    ${CC:-gcc} -dumpversion
    pkg-config --modversion hwloc
}

# choose_mpich_entry USER_SOURCE [USER_OPTION...]
# Sets mpich_options, and MPICH_ENTRY to the folder for these options, compilers and source.
choose_mpich_entry() {
    local user_source=$1 fortran=${FC:-gfortran} key
    shift
    mpich_options=("--prefix=$PLACEHOLDER_PREFIX" "--with-device=ch3:nemesis:ib,tcp"
        --with-ch3-rank-bits=32 --enable-cxx
        "--with-hwloc=$(pkg-config --variable=prefix hwloc)" "${MPICH_CODE_OPTIONS[@]}")
    if ! have "$fortran"; then
        mpich_options+=(--disable-fortran)
    elif [[ $fortran == *gfortran* ]]; then
        # mpif.h passes any type as a buffer, which gfortran 10 and later reject by default.
        mpich_options+=("FC=$fortran" "FFLAGS=${FFLAGS:+$FFLAGS }-fallow-argument-mismatch"
            "FCFLAGS=${FCFLAGS:+$FCFLAGS }-fallow-argument-mismatch")
    fi
    mpich_options+=("$@")
    key=$({
        echo "${user_source:-$MPICH_SHA256}" "${mpich_options[@]}"
        describe_toolchain
    } | digest)
    MPICH_ENTRY=$CACHE_DIR/mpich-$key
}

prepare_mpich_source() {
    local user_source=$1 state=$MPICH_SHA256
    [[ -z $user_source ]] || state=$(tree_state "$user_source")
    ! is_current "$MPICH_ENTRY/source.stamp" "$state" || return 0
    rm -rf "$MPICH_ENTRY"
    mkdir -p "$MPICH_ENTRY"
    if [[ $user_source ]]; then
        step "Copying MPICH from $user_source" mpich-source \
            copy_user_mpich "$user_source" "$MPICH_ENTRY/src"
    else
        with_lock "$CACHE_DIR/download.lock" download_mpich_if_missing
        step "Unpacking MPICH" mpich-source unpack_pinned_mpich "$MPICH_ENTRY/src"
    fi
    echo "$state" >"$MPICH_ENTRY/source.stamp"
}

# Headers that are equal keep their times, so that make rebuilds only what changed.
copy_libibnem_to_entry() {
    local prefix=$1 copy=$MPICH_ENTRY/ibnem header
    rm -rf "${copy:?}/lib"
    mkdir -p "$copy"/{lib,include/ibnem}
    cp -P "$prefix"/lib/libibnem.so* "$copy/lib/"
    for header in "$prefix"/include/ibnem/*; do
        cmp -s "$header" "$copy/include/ibnem/${header##*/}" || cp "$header" "$copy/include/ibnem/"
    done
}

# libibnem is found through the environment, because MPICH would record a --with-ibnem path in
# libmpi, its compiler wrappers and its pkg-config file.
in_mpich_tree() {
    export CPATH=$MPICH_ENTRY/ibnem/include${CPATH:+:$CPATH}
    export LIBRARY_PATH=$MPICH_ENTRY/ibnem/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
    export LD_LIBRARY_PATH=$MPICH_ENTRY/ibnem/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    in_folder "$MPICH_ENTRY/obj" "$@"
}

configure_mpich_if_needed() {
    local state
    state=$(digest <"$MPICH_ENTRY/src/configure")
    ! is_current "$MPICH_ENTRY/configure.stamp" "$state" || return 0
    rm -rf "$MPICH_ENTRY"/{configure.stamp,stage,stage.stamp}
    step "Configuring MPICH (about 2 minutes)" mpich-configure \
        in_mpich_tree ../src/configure "${mpich_options[@]}"
    echo "$state" >"$MPICH_ENTRY/configure.stamp"
}

make_all_of_mpich() {
    make -j"$MAKE_JOBS"
    rm -rf "$MPICH_ENTRY/stage"
    make install DESTDIR="$MPICH_ENTRY/stage"
    touch "$MPICH_ENTRY/stage.stamp"
}

# With the usual options, the glue is part of the shared libmpi alone.
has_glue_in_libmpi_alone() {
    local lib=$MPICH_ENTRY/stage$PLACEHOLDER_PREFIX/lib
    [[ -f $MPICH_ENTRY/stage.stamp && ! -e $lib/libmpi.a && ! -e $lib/libmpi_abi.so && ! -e $lib/libpmpi.so ]]
}

# mpichversion is linked as proof that no symbol is missing.
make_libmpi() {
    make -j"$MAKE_JOBS" lib/libmpi.la src/env/mpichversion
    cp -P lib/.libs/libmpi.so* "$MPICH_ENTRY/stage$PLACEHOLDER_PREFIX/lib/"
}

# A build tree holds its own path, so in a cache that was moved or copied it is of no use.
discard_moved_build() {
    local makefile=$MPICH_ENTRY/obj/Makefile built_in
    [[ -f $makefile ]] || return 0
    built_in=$(sed -n 's/^abs_top_builddir = //p' "$makefile")
    [[ $built_in -ef $MPICH_ENTRY/obj ]] || rm -rf "$MPICH_ENTRY"/{obj,configure.stamp}
}

# All that libmpi takes from ibnem at build time. libibnem's code is not among it.
glue_state() {
    (
        cd "$1" || exit
        sha256sum share/ibnem/netmod/* include/ibnem/*
        patchelf --print-soname lib/libibnem.so
    ) | digest
}

# build_mpich PREFIX USER_SOURCE [GRAFT_OPTION]: brings the entry in line with the ibnem in PREFIX.
build_mpich() {
    local prefix=$1 state
    prepare_mpich_source "$2"
    state=$(glue_state "$prefix")
    ! is_current "$MPICH_ENTRY/glue.stamp" "$state" || return 0
    rm -f "$MPICH_ENTRY/glue.stamp"
    copy_libibnem_to_entry "$prefix"
    step "Grafting the netmod into MPICH" mpich-graft "$prefix/bin/ibnem-graft" "${@:3}" \
        "$MPICH_ENTRY/src"
    discard_moved_build
    configure_mpich_if_needed
    if has_glue_in_libmpi_alone; then
        step "Compiling the netmod and linking libmpi" mpich-make in_mpich_tree make_libmpi
    else
        step "Building MPICH (about 10 minutes on two cores, kept in $CACHE_DIR)" mpich-make \
            in_mpich_tree make_all_of_mpich
    fi
    echo "$state" >"$MPICH_ENTRY/glue.stamp"
}
