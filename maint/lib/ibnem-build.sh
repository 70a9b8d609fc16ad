# shellcheck shell=bash
# Build trees of ibnem itself, each in a folder of build/obj.

generate_configure() {
    cd "$ROOT_DIR" || return
    mkdir -p build-aux/m4
    autoreconf --install
}

configure_is_current() {
    [[ -x $ROOT_DIR/configure && -f $ROOT_DIR/Makefile.in && -f $ROOT_DIR/build-aux/ltmain.sh &&
        -f $ROOT_DIR/build-aux/tap-driver.sh ]] &&
        [[ -z $(find "$ROOT_DIR"/{configure.ac,Makefile.am,packaging,src,test} \
            \( -name 'Makefile.*' -o -name configure.ac \) -newer "$ROOT_DIR/Makefile.in") ]]
}

# The Makefile's own rules would do this too, but two trees that are built at once would collide.
generate_configure_if_needed() {
    configure_is_current || step "Generating ibnem's configure" autoreconf generate_configure
}

# configure_tree NAME OPTION...: configures build/obj/NAME, unless it has these options already.
# Other options start the tree afresh, since make does not notice a change of flags.
configure_tree() {
    local name=$1 tree=$BUILD_DIR/obj/$1 state
    shift
    state="$ROOT_DIR $* ${CXX-}|${CXXFLAGS-}|${CPPFLAGS-}|${LDFLAGS-}"
    with_lock "$BUILD_DIR/obj/autoreconf.lock" generate_configure_if_needed
    ! is_current "$tree/configure.stamp" "$state" || return 0
    rm -rf "$tree"
    step "Configuring ibnem in build/obj/$name" "$name-configure" \
        in_folder "$tree" "$(realpath -m --relative-to="$tree" "$ROOT_DIR")/configure" "$@"
    echo "$state" >"$tree/configure.stamp"
}

# make_tree NAME TARGET...
make_tree() {
    local name=$1
    shift
    step "Building ibnem in build/obj/$name" "$name-make" \
        make -C "$BUILD_DIR/obj/$name" -j"$MAKE_JOBS" "$@"
}

# install_ibnem PREFIX
install_ibnem() {
    local prefix=$1 name=release
    # Each prefix has a tree, so that a trial install elsewhere costs the usual one no rebuild.
    [[ $prefix == "$BUILD_DIR/install" ]] || name=release-$(digest <<<"$prefix")
    configure_tree "$name" "--prefix=$prefix" "--libdir=$prefix/lib"
    make_tree "$name" all
    step "Installing ibnem in $prefix" "$name-install" \
        make -C "$BUILD_DIR/obj/$name" install INSTALL="$(command -v install) -C"
}
