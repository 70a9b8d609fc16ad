# shellcheck shell=bash
# Gets and builds, in the cache, the applications that Debian does not ship ready to run. They find
# libmpi through LD_LIBRARY_PATH, so one build serves every clone and prefix.
# shellcheck disable=SC2154  # $prefix

readonly APPS_DIR=$CACHE_DIR/apps

# unpack_debian_source PACKAGE: its upstream source, into the current folder.
unpack_debian_source() {
    debian_source_lines >sources.list
    update_private_lists -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=-
    apt-get "${APT_OPTIONS[@]}" source --download-only --tar-only "$1"
    tar -xf "$1"_*.orig.tar.* --strip-components=1 --no-same-owner
    rm -r lists cache "$1"_*.tar.*
}

# HPL's way to configure is a file of make variables.
make_hpcc() {
    unpack_debian_source hpcc
    cat hpl/setup/Make.Linux_PII_FBLAS - >hpl/Make.ibnem <<END
MPinc =
MPlib =
LAlib = -lblas
CC = $prefix/bin/mpicc
LINKER = \$(CC)
CCFLAGS = \$(HPL_DEFS) -O1 -w
END
    make -j"$MAKE_JOBS" arch=ibnem
}

make_hdf5() {
    local sources
    unpack_debian_source hdf5
    sed 's/@srcdir@/./' test/H5srcdir_str.h.in >test/H5srcdir_str.h
    read -ra sources < <(sed -n '/^testphdf5_SOURCES/,/[^\\]$/p' testpar/Makefile.am |
        grep -oE '\w+\.c' | sed 's|^|testpar/|' | xargs)
    # shellcheck disable=SC2046  # several flags
    "$prefix/bin/mpicc" -w -o testphdf5 -Isrc -Itest -I/usr/include/hdf5/mpich "${sources[@]}" \
        test/{h5test,testframe}.c $(pkg-config --libs hdf5-mpich) -lm
}

# conda-forge's MPICH comes along, and would be loaded in place of ours.
make_mpi4py() {
    micromamba create --yes --root-prefix "$PWD/root" --prefix "$PWD/env" --override-channels \
        --channel conda-forge mpi4py=4 numpy mpich
    rm -r root env/lib/libmpi*.so*
}

make_app_if_missing() {
    [[ ! -f $APPS_DIR/$1/ready.stamp ]] || return 0
    rm -rf "${APPS_DIR:?}/$1"
    in_folder "$APPS_DIR/$1" "make_$1"
    touch ready.stamp
}

# fetch NAME
fetch() { with_lock "$APPS_DIR/$1.lock" make_app_if_missing "$1"; }
