# shellcheck shell=bash
# Where MPICH's source comes from: Debian's archive, pinned by checksum, or the user's own tree.

readonly MPICH_VERSION=4.0.2
readonly MPICH_TARBALL=mpich_$MPICH_VERSION.orig.tar.xz
readonly MPICH_SHA256=b27039f964afeb6b8a3e009c56b441cbe368c26d6d6476ad3bb7190996875860

is_pinned_tarball() { [[ -f $1 && $(sha256sum <"$1") == "$MPICH_SHA256 "* ]]; }

# Prints a deb-src line for each Debian 12 mirror among the machine's own apt sources.
debian_source_lines() {
    # shellcheck disable=SC2016  # apt expands these
    apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' \
        'Identifier: Packages' 'Component: main' |
        awk '$2 ~ /^(bookworm|(old)*stable)$/ && !seen[$1]++ { print "deb-src", $1, $2, "main" }'
}

download_mpich() {
    local work=$CACHE_DIR/download
    local remedy="Unpack an MPICH release yourself and name it with --mpich-src DIR."
    rm -rf "$work"
    mkdir -p "$work"
    cd "$work" || return
    if have apt-get; then debian_source_lines >sources.list; fi
    [[ -s sources.list ]] || die "this machine has no Debian 12 archive to get MPICH from. $remedy"
    update_private_lists -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=-
    apt-get "${APT_OPTIONS[@]}" source --download-only --tar-only mpich ||
        die "cannot download MPICH. $remedy"
    is_pinned_tarball "$MPICH_TARBALL" ||
        die "the archive did not deliver $MPICH_TARBALL with SHA-256 $MPICH_SHA256. $remedy"
    mv "$MPICH_TARBALL" "$CACHE_DIR/"
    rm -rf "$work"
}

download_mpich_if_missing() {
    is_pinned_tarball "$CACHE_DIR/$MPICH_TARBALL" ||
        step "Downloading MPICH $MPICH_VERSION" mpich-download download_mpich
}

# unpack_pinned_mpich DIR
unpack_pinned_mpich() {
    mkdir -p "$1"
    tar -xf "$CACHE_DIR/$MPICH_TARBALL" -C "$1" --strip-components=1 --no-same-owner
}

check_user_mpich() {
    [[ -d $1 ]] || die "--mpich-src: $1 is not a folder. Unpack MPICH's tarball and name the result."
    [[ -f $1/configure && -d $1/src/mpid/ch3/channels/nemesis ]] ||
        die "--mpich-src: $1 lacks configure or ch3:nemesis. Name the top folder of an MPICH release."
    [[ ! -e $1/config.status ]] ||
        die "--mpich-src: $1 is already configured. Run \"make distclean\" there, or unpack it afresh."
}

# copy_user_mpich FROM TO: the graft goes into a copy, and the user's tree stays as it is.
copy_user_mpich() {
    cp -R --preserve=mode,timestamps "$1" "$2"
    chmod -R u+w "$2"
}
