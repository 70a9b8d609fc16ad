# shellcheck shell=bash
# Copies the cached MPICH into a prefix, and makes it refer to that prefix alone.

# Replaces the placeholder in the run path of program or library $1, and keeps the rest of it.
set_run_path() {
    local file=$1 prefix=$2 others
    others=$(patchelf --print-rpath "$file" | tr : '\n' |
        awk -v ours="$PLACEHOLDER_PREFIX/lib" 'NF && $0 != ours { printf ":%s", $0 }')
    patchelf --set-rpath "$prefix/lib$others" "$file"
}

relocate_mpich() {
    local prefix=$1 copy=$BUILD_DIR/obj/mpich-relocated file
    rm -rf "$copy"
    cp -R --preserve=mode,timestamps "$MPICH_ENTRY/stage$PLACEHOLDER_PREFIX" "$copy"
    rm -f "$copy"/lib/*.la
    while read -r file; do
        if is_elf "$file"; then
            set_run_path "$file" "$prefix"
        elif [[ $file != *.a ]]; then
            sed -i "s|$PLACEHOLDER_PREFIX|$prefix|g" "$file"
        fi
    done < <(find "$copy"/{bin,lib} -type f)
    # A job that is running keeps the old files, as they are unlinked rather than overwritten.
    cp -RP --remove-destination "$copy/." "$prefix/"
    rm -rf "$copy"
}

has_all_mpich_files() {
    local file
    while read -r file; do
        [[ -e $1/$file ]] || return 1
    done < <(find "$MPICH_ENTRY/stage$PLACEHOLDER_PREFIX" ! -name '*.la' -printf '%P\n')
}

# Debian and Ubuntu give the same ABI other names. Their programs find these by LD_LIBRARY_PATH.
link_debian_names() {
    local lib=$1/lib suffix
    for suffix in '' fort cxx; do
        [[ -e $lib/libmpi$suffix.so.12 && ! -e $lib/libmpich$suffix.so.12 ]] || continue
        ln -sf "libmpi$suffix.so.12" "$lib/libmpich$suffix.so.12"
    done
}

# install_mpich PREFIX
install_mpich() {
    local prefix=$1 stamp=$1/share/ibnem/mpich.stamp state
    state=$({
        echo "$prefix $MPICH_ENTRY"
        cat "$MPICH_ENTRY"/{source,configure,glue}.stamp
    } | digest)
    if is_current "$stamp" "$state" && has_all_mpich_files "$prefix"; then return; fi
    rm -f "$stamp"
    step "Installing MPICH in $prefix" mpich-install relocate_mpich "$prefix"
    echo "$state" >"$stamp"
}
