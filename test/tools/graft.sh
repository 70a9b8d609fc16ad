# shellcheck shell=bash
# ibnem-graft and the netmod's configure fragment, on MPICH's real source. The tests build on
# each other.

graft=$PREFIX_DIR/bin/ibnem-graft
tree="$WORK/mpich"
netmods=$tree/src/mpid/ch3/channels/nemesis/netmod

# refuses_untouched TEXT ARGUMENT...
refuses_untouched() {
    local before
    before=$(tree_state "$tree")
    refuses "$1" "$graft" "${@:2}"
    [[ $(tree_state "$tree") == "$before" ]]
}

refuses_another_ib() {
    mkdir "$netmods/ib"
    echo precious >"$netmods/ib/ib_init.c"
    refuses_untouched "another netmod" "$tree"
    rm -r "$netmods/ib"
}

# A known release, or the flag, gets past that to the next reason for a refusal.
refuses_another_release() {
    local version=$tree/maint/version.m4 release
    cp -p "$version" "$WORK/version.m4"
    mkdir "$netmods/ib"
    for release in 4.0 4.1.3 4.2.3 4.3.2 5.0.1; do
        sed "s/\[4\.0\.2\]/[$release]/" "$WORK/version.m4" >"$version"
        refuses_untouched "another netmod" "$tree"
    done
    for release in 3.4.3 4.1a1 4.10.0 5.1.0; do
        sed "s/\[4\.0\.2\]/[$release]/" "$WORK/version.m4" >"$version"
        refuses_untouched "is MPICH $release" "$tree"
    done
    refuses_untouched "another netmod" --any-release "$tree"
    rmdir "$netmods/ib"
    cp -p "$WORK/version.m4" "$version"
}

grafts() {
    local before
    before=$(cat "$tree"/src/mpid/ch3/{src,include}/*.[ch] | digest)
    "$graft" "$tree"
    diff -r --exclude=.ibnem-graft "$ROOT_DIR/src/netmod" "$netmods/ib"
    says --with-ibnem=PREFIX "$tree/configure" --help=short >/dev/null
    grep -q netmod/ib/ "$tree/Makefile.in"
    [[ $(cat "$tree"/src/mpid/ch3/{src,include}/*.[ch] | digest) == "$before" ]]
}

second_run_changes_nothing() {
    local before
    before=$(tree_state "$tree")
    "$graft" "$tree"
    [[ $(tree_state "$tree") == "$before" ]]
}

follows_added_and_dropped_files() {
    local before
    before=$(tree_state "$tree/configure")
    cp -R "$ROOT_DIR/src/netmod" "$WORK/netmod"
    touch "$WORK/netmod/added.c"
    echo "mpi_core_sources += ${netmods#"$tree"/}/ib/added.c" >>"$WORK/netmod/Makefile.mk"
    echo "\$(ib_any)-mpid_vc.lo: DEFS += -DHOOKED" >>"$WORK/netmod/Makefile.mk"
    "$graft" --netmod "$WORK/netmod" "$tree"
    grep -q ib/added.c "$tree/Makefile.in"
    touch "$WORK/built"
    "$graft" "$tree"
    [[ $tree/src/mpid/ch3/src/mpid_vc.c -nt $WORK/built ]]
    refute grep -q ib/added.c "$tree/Makefile.in"
    [[ ! -e $netmods/ib/added.c ]]
    [[ $(grep -c netmod/ib/ "$netmods/Makefile.mk") == 1 ]]
    [[ $(tree_state "$tree/configure") == "$before" ]]
}

configure_ib() {
    in_folder "$(mktemp -d -p "$WORK")" "$tree/configure" --with-device=ch3:nemesis:ib \
        --with-hwloc="$(pkg-config --variable=prefix hwloc)" --with-datatype-engine=dataloop \
        --disable-fortran --disable-cxx --disable-static "$@"
}

with_lock "$CACHE_DIR/download.lock" download_mpich_if_missing
unpack_pinned_mpich "$tree"

check "graft: no argument" refuses "name the folder" "$graft"
check "graft: a tarball" refuses "Unpack" "$graft" "$CACHE_DIR/$MPICH_TARBALL"
check "graft: a folder that is not MPICH's top" refuses_untouched "top folder" "$tree/src"
check "graft: a netmod folder without the netmod" \
    refuses_untouched "no Makefile.mk" --netmod "$WORK" "$tree"
check "graft: a tree with another ib netmod" refuses_another_ib
check "graft: a release that it does not know" refuses_another_release
prerequisite "graft: adds the netmod and --with-ibnem, and leaves ch3 as it is" grafts
check "graft: a second run changes nothing" second_run_changes_nothing
check "graft: follows the glue's files without a new configure" follows_added_and_dropped_files
check "MPICH's configure: a prefix without ibnem" \
    refuses "ibnem.h is missing. Install ibnem" configure_ib --with-ibnem="$WORK"
check "MPICH's configure: a relative prefix" \
    refuses "absolute path" configure_ib --with-ibnem=install
