# shellcheck shell=bash
# quickstart's --osu takes built programs and source. Small programs stand in for OSU's own.

. "$ROOT_DIR/maint/lib/osu.sh"

osu_source=${WORK:?}/osu-source/osu-7
mkdir -p "$osu_source"
cp "$ROOT_DIR/maint/pingpong.c" "$osu_source/"
cat >"$osu_source/configure" <<'END'
#!/bin/sh
printf '%s\n' "${1#--}" "$2" 'all: ; $(CC) -o program pingpong.c' \
    'install: ; for p in latency bw; do install -D program $(prefix)/pt2pt/osu_$$p; done' >Makefile
END
chmod +x "$osu_source/configure"

adopt() { (BUILD_DIR=$WORK adopt_user_osu "$1" "$WORK/$2" "$PREFIX_DIR"); }

uses_our_libmpi() { says "=> $PREFIX_DIR/lib/libmpi.so.12" env -u LD_LIBRARY_PATH ldd "$1"; }

# built_against LIBRARY: makes the folder $WORK/LIBRARY, with programs that ask for that library.
built_against() {
    mkdir -p "$WORK/$1/pt2pt"
    cp "$WORK/from-source"/osu_* "$WORK/$1/pt2pt/"
    patchelf --replace-needed libmpi.so.12 "$1" "$WORK/$1"/pt2pt/*
    patchelf --set-rpath /elsewhere "$WORK/$1"/pt2pt/*
}

builds_a_tarball() {
    tar -czf "$WORK/osu.tar.gz" -C "$WORK/osu-source" osu-7
    adopt "$WORK/osu.tar.gz" from-source
    uses_our_libmpi "$WORK/from-source/osu_bw"
}

rebinds_a_copy() {
    local before
    built_against libmpich.so.12
    before=$(tree_state "$WORK/libmpich.so.12")
    adopt "$WORK/libmpich.so.12" from-folder
    uses_our_libmpi "$WORK/from-folder/osu_latency"
    [[ $(tree_state "$WORK/libmpich.so.12") == "$before" ]]
}

refuses_another_abi() {
    built_against libmpi.so.40
    refuses "MPICH's ABI" adopt "$WORK/libmpi.so.40" from-folder
    uses_our_libmpi "$WORK/from-folder/osu_latency"
}

prerequisite "--osu builds a source tarball" builds_a_tarball
prerequisite "--osu rebinds a copy of built programs" rebinds_a_copy
check "--osu refuses Open MPI's programs, and keeps those it had" refuses_another_abi
check "--osu refuses a folder without the benchmarks" \
    refuses "found neither" adopt "$ROOT_DIR/include" none
check "--osu refuses a file that is no tarball" \
    refuses "not a tarball" adopt "$ROOT_DIR/configure.ac" none
