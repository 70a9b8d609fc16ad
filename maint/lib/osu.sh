# shellcheck shell=bash
# The OSU micro-benchmarks: the user's, or the binaries in conda-forge's MVAPICH package, which
# use MPICH's ABI.

readonly OSU_PACKAGE=mvapich=4.1
readonly OSU_DOWNLOAD=$CACHE_DIR/osu-${OSU_PACKAGE/=/-}

osu_programs() { find -L "$1" -type f -name 'osu_*' ! -name '*.*' -perm -u+x; }

download_osu() {
    local work=$OSU_DOWNLOAD.new
    rm -rf "$work"
    micromamba create --yes --no-deps --root-prefix "$work/root" --prefix "$work/package" \
        --override-channels --channel conda-forge "$OSU_PACKAGE"
    mv "$work/package/libexec/osu-micro-benchmarks" "$OSU_DOWNLOAD"
    rm -rf "$work"
}

download_osu_if_possible() {
    [[ ! -d $OSU_DOWNLOAD ]] && have micromamba || return 0
    attempt "Downloading the OSU benchmarks" osu-download download_osu
    ((STEP_STATUS == 0)) || say "the download failed, so OSU is left out. Its log is $STEP_LOG"
}

# adopt_osu FROM TO PREFIX: copies the programs below FROM into TO, bound to PREFIX's libmpi.
adopt_osu() {
    local from=$1 to=$2 prefix=$3 soname program copy needed
    soname=$(patchelf --print-soname "$prefix/lib/libmpi.so")
    rm -rf "$to.new"
    mkdir -p "$to.new"
    while read -r program; do
        is_elf "$program" || continue
        copy=$to.new/${program##*/}
        install "$program" "$copy"
        needed=$(patchelf --print-needed "$copy" | grep -xE 'libmpi(ch)?\.so\.(0|12)') ||
            die "$program was not built for MPICH's ABI. Give --osu the benchmarks' source instead."
        patchelf --replace-needed "$needed" "$soname" "$copy"
        patchelf --set-rpath "$prefix/lib" "$copy"
    done < <(osu_programs "$from")
    [[ -x $to.new/osu_latency && -x $to.new/osu_bw ]] ||
        die "found neither osu_latency and osu_bw nor a configure script. Give --osu a tarball" \
            "or folder of the OSU micro-benchmarks, as source or built."
    mkdir -p "$to"
    cp --remove-destination "$to.new"/* "$to/"
    rm -rf "$to.new"
}

# adopt_user_osu FOLDER_OR_TARBALL TO PREFIX
adopt_user_osu() {
    local work=$BUILD_DIR/obj/osu prefix=$3 configure
    rm -rf "$work"
    mkdir -p "$work/src"
    if [[ -d $1 ]]; then
        cp -RL --preserve=mode,timestamps "$1/." "$work/src/"
    else
        tar -xf "$1" -C "$work/src" --no-same-owner ||
            die "$1 is not a tarball. Give --osu a tarball or folder of the OSU micro-benchmarks."
    fi
    chmod -R u+w "$work"
    configure=$(find "$work/src" -maxdepth 2 -type f -name configure -print -quit)
    if [[ $configure ]]; then
        cd "${configure%/*}" || return
        [[ ! -f config.status ]] || make distclean
        ./configure "--prefix=$work/built" CC="$prefix/bin/mpicc" CXX="$prefix/bin/mpicxx"
        make -j"$MAKE_JOBS"
        make install
        adopt_osu "$work/built" "$2" "$prefix"
    else
        adopt_osu "$work/src" "$2" "$prefix"
    fi
    rm -rf "$work"
}

# install_osu USER_OSU TO PREFIX: with no OSU to be had, TO is left without osu_latency.
# A user's OSU stays in use until --osu names another.
install_osu() {
    local user_osu=$1 to=$2 prefix=$3 stamp=$2/.stamp user_state=''
    [[ -z $user_osu ]] || user_state=$(tree_state "$user_osu")
    if [[ -x $to/osu_latency && -x $to/osu_bw && -f $stamp &&
        $(<"$stamp") == "$prefix:$user_state"* ]]; then
        return
    fi
    if [[ $user_osu ]]; then
        step "Installing the OSU benchmarks from $user_osu" osu \
            adopt_user_osu "$user_osu" "$to" "$prefix"
    else
        with_lock "$CACHE_DIR/download.lock" download_osu_if_possible
        [[ -d $OSU_DOWNLOAD ]] || return 0
        step "Installing the OSU benchmarks in $to" osu adopt_osu "$OSU_DOWNLOAD" "$to" "$prefix"
    fi
    echo "$prefix:$user_state" >"$stamp"
}
