# shellcheck shell=bash
# The Debian packages that each job needs, and their installation.

# shellcheck disable=SC2034  # used by the scripts that read this file
{
    BUILD_PACKAGES=(gcc g++ gfortran make libc6-dev autoconf automake libtool pkgconf perl python3
        patchelf xz-utils jq libibverbs-dev ibverbs-providers libhwloc-dev
        nlohmann-json3-dev libcli11-dev valgrind)
    LINT_PACKAGES=(clang-format clang-tidy shellcheck flake8 mypy)
    TEST_PACKAGES=(libgtest-dev libgmock-dev librapidcheck-dev spin ccache ibverbs-utils perftest
        procps iproute2 libjemalloc2 clang libclang-rt-dev cmake environment-modules)
    SOFTROCE_PACKAGES=(qemu-system-x86 cpio kmod iproute2 xz-utils ibverbs-providers)
    ARM64_PACKAGES=(g++-aarch64-linux-gnu qemu-user)
    SLURM_PACKAGES=(slurmctld slurmd slurm-client)
    RIVAL_PACKAGES=(mpich openmpi-bin libopenmpi-dev)
    APPLICATION_PACKAGES=(mpich netpipe-mpich2 libblas-dev libhdf5-mpich-dev scalapack-mpi-test
        scalapack-test-common nwchem-mpich nwchem-data libcoarrays-mpich-dev)
}

missing_packages() {
    local installed package
    # shellcheck disable=SC2016  # dpkg expands these
    installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' "$@" \
        2>/dev/null) || :
    for package; do
        grep -qxF "installed $package" <<<"$installed" || echo "$package"
    done | sort -u
}

# Sets as_root to the words that run a command as root. A password is asked for here, because
# within a step the prompt would be overwritten.
become_root_for() {
    local remedy="As root, run: apt-get update && apt-get install $*"
    as_root=()
    ((EUID != 0)) || return 0
    have sudo || die "packages are missing, and there is no sudo to install them with. $remedy"
    sudo -n true 2>/dev/null || sudo -v ||
        die "packages are missing, and sudo did not let ${USER:-you} install them. $remedy"
    as_root=(sudo)
}

apt_install() {
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get
        -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3)
    # One dead third-party source fails the update, though Debian's own lists have arrived.
    "${apt[@]}" update || say "some lists are missing; trying with the rest"
    "${apt[@]}" install --yes --no-install-recommends --no-remove "$@"
}

list_packages_for_other_system() {
    say "this is not Debian, so nothing is installed for you. These Debian packages, or their" \
        "like, are needed (docs/installing.md has other systems' names):"
    echo "$*" | fold -s -w 76 | sed 's/^/    /'
}

# need_packages PACKAGE...
need_packages() {
    local missing
    [[ -z ${IBNEM_SKIP_PACKAGES-} ]] || return 0
    if ! have apt-get || ! have dpkg-query; then
        list_packages_for_other_system "$@"
        return
    fi
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    become_root_for "${missing[@]}"
    step "Installing ${missing[*]}" packages apt_install "${missing[@]}"
}

# need_tools COMMAND...: for where the packages are not ours to install.
need_tools() {
    local tool
    for tool; do
        have "$tool" || die "$tool is not on PATH. Install it: docs/installing.md lists the packages."
    done
}
