# shellcheck shell=bash
# Other systems' compilers, headers and libraries, kept in the cache and never installed.
# Each use_* function fetches what is missing, and exports what configure needs to build with it.

# Versions are fixed, so that a new release cannot fail a commit that passed. Raise them by hand.
# hwloc.pc asks for the pkg-config files of libxml2 and zlib.
readonly CONDA_LIBRARIES=(rdma-core=65 libhwloc=2.15 libxml2-devel zlib nlohmann_json=3.12 cli11=2.7)
readonly RHEL8_TOOLCHAIN=(gxx_impl_linux-64=11 sysroot_linux-64=2.28)
# RHEL 9's headers. What is built on a glibc newer than Debian 12's would not run here.
readonly CURRENT_TOOLCHAIN=(gxx_impl_linux-64=16 clangxx=23 sysroot_linux-64=2.34)
readonly ARM64_LIBRARIES=(libibverbs-dev libhwloc-dev nlohmann-json3-dev libcli11-dev libgmock-dev
    librapidcheck-dev libstdc++6)

# fetch_toolchain FETCHER PACKAGE...: sets TOOLCHAIN to the folder that FETCHER fills with them.
fetch_toolchain() {
    TOOLCHAIN=$CACHE_DIR/toolchains/$(digest <<<"$*")
    with_lock "$TOOLCHAIN.lock" fetch_unless_complete "$@"
}

fetch_unless_complete() {
    [[ ! -e $TOOLCHAIN/complete ]] || return 0
    rm -rf "$TOOLCHAIN" "$TOOLCHAIN.download"
    (in_folder "$TOOLCHAIN.download" "$@")
    rm -rf "$TOOLCHAIN.download"
    touch "$TOOLCHAIN/complete"
}

from_conda_forge() {
    micromamba create --yes --quiet --root-prefix "$PWD" --prefix "$TOOLCHAIN" \
        --override-channels --channel conda-forge "$@"
}

# An empty status makes apt fetch every dependency, as for a system with nothing installed.
from_debian_arm64() {
    local package
    touch status
    update_private_lists -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
        -o "Dir::State::status=$PWD/status"
    apt-get "${APT_OPTIONS[@]}" install --download-only --yes --no-install-recommends "$@"
    for package in cache/archives/*.deb; do dpkg -x "$package" "$TOOLCHAIN"; done
}

# use_conda C_COMPILER CXX_COMPILER PACKAGE...
use_conda() {
    fetch_toolchain from_conda_forge "${@:3}" "${CONDA_LIBRARIES[@]}"
    export CC=$TOOLCHAIN/bin/$1 CXX=$TOOLCHAIN/bin/$2 CPPFLAGS="-isystem $TOOLCHAIN/include"
    export LDFLAGS="-L$TOOLCHAIN/lib -Wl,-rpath,$TOOLCHAIN/lib"
    export PKG_CONFIG_LIBDIR=$TOOLCHAIN/lib/pkgconfig:$TOOLCHAIN/share/pkgconfig
}

use_rhel8() { use_conda x86_64-conda-linux-gnu-{gcc,g++} "${RHEL8_TOOLCHAIN[@]}"; }

use_gcc() { use_conda x86_64-conda-linux-gnu-{gcc,g++} "${CURRENT_TOOLCHAIN[@]}"; }

use_clang() { use_conda clang clang++ "${CURRENT_TOOLCHAIN[@]}"; }

use_arm64() {
    fetch_toolchain from_debian_arm64 "${ARM64_LIBRARIES[@]}"
    export CC="aarch64-linux-gnu-gcc --sysroot=$TOOLCHAIN" CXX="aarch64-linux-gnu-g++ --sysroot=$TOOLCHAIN"
    export PKG_CONFIG_SYSROOT_DIR=$TOOLCHAIN QEMU_LD_PREFIX=$TOOLCHAIN
    export PKG_CONFIG_LIBDIR=$TOOLCHAIN/usr/lib/aarch64-linux-gnu/pkgconfig:$TOOLCHAIN/usr/share/pkgconfig
}
