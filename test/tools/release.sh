# shellcheck shell=bash
# What is released installs elsewhere, and outlives its source. Each test builds ibnem, at -O0.

release=$WORK/release

passes_distcheck() {
    mkdir "$release"
    cd "$release" || return
    "$ROOT_DIR/configure"
    make -j"$MAKE_JOBS" distcheck DISTCHECK_CONFIGURE_FLAGS=CXXFLAGS=-O0 ||
        { grep '^not ok' ./*/_build/sub/test-suite.log && false; } # only the end of the output is shown
}

holds_every_tracked_file() {
    git -C "$ROOT_DIR" ls-files | grep -vx .gitignore |
        refute grep -vxFf <(tar -tf "$release"/ibnem-*.tar.gz | cut -d/ -f2-)
}

# outlives_its_source SOURCE
outlives_its_source() {
    local prefix=$1-prefix program
    CXXFLAGS=-O0 "$1/maint/quickstart" --build-only --prefix "$prefix"
    program=$prefix/libexec/osu/osu_latency
    [[ -x $program ]] || {
        program=$prefix/pingpong
        "$prefix/bin/mpicc" -o "$program" "$1/maint/pingpong.c"
    }
    rm -rf "$1"
    says "=> $prefix/lib/libibnem.so" env -u LD_LIBRARY_PATH ldd "$program"
    mkdir "$prefix/etc"
    echo "STATS_DIR = $prefix/counters" >"$prefix/etc/ibnem.conf"
    timeout 300 "$prefix/bin/ibnem-sim" -- "$prefix/bin/mpiexec" "${LOCAL_JOB[@]}" -n 2 "$program"
    netmod_carried "$prefix/counters" 2
}

installs_from_the_tarball() {
    mkdir "$WORK/unpacked"
    tar -xf "$release"/ibnem-*.tar.gz -C "$WORK/unpacked" --strip-components=1
    outlives_its_source "$WORK/unpacked"
}

installs_from_a_git_url() {
    git clone --quiet "file://$ROOT_DIR" "$WORK/cloned"
    outlives_its_source "$WORK/cloned"
}

prerequisite "make distcheck" passes_distcheck
check "the tarball installs, and the install outlives it" installs_from_the_tarball
if [[ -e $ROOT_DIR/.git ]] && have git; then
    check "the tarball holds every tracked file" holds_every_tracked_file
    check "a clone from a git URL installs, and the install outlives it" installs_from_a_git_url
else
    skip "a clone from a git URL: this is no git repository"
fi
