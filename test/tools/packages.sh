# shellcheck shell=bash
# Only what is missing gets installed. apt, dpkg and sudo are mocks that install nothing.

mocks=$WORK/mocks
mkdir "$mocks"
printf '#!/bin/sh\necho "installed here"; echo "config-files removed"\n' >"$mocks/dpkg-query"
printf '#!/bin/sh\necho "$*" >>%s/apt-calls\n' "$WORK" >"$mocks/apt-get"
# shellcheck disable=SC2016  # for the mock to expand
printf '#!/bin/sh\n[ "$1" = -n ] || exec "$@"\n' >"$mocks/sudo"
chmod +x "$mocks"/*

need_packages_with_mocks() {
    . "$ROOT_DIR/maint/lib/packages.sh"
    unset IBNEM_SKIP_PACKAGES
    rm -f "$WORK/apt-calls"
    LOG_DIR=$WORK/logs PATH=$mocks:$PATH need_packages "$@"
}

leaves_apt_alone() {
    need_packages_with_mocks here
    [[ ! -e $WORK/apt-calls ]]
}

installs_the_missing() {
    need_packages_with_mocks here removed absent
    grep -E 'install( --[a-z-]+)+ absent removed$' "$WORK/apt-calls"
}

lists_without_apt() {
    # shellcheck disable=SC2317  # need_packages calls it
    have() { [[ $1 != apt-get ]]; }
    says "first second" need_packages_with_mocks first second
    [[ ! -e $WORK/apt-calls ]]
}

# lanes_need PACKAGE FULL [LANE]
lanes_need() {
    local chosen=${3:+ $3 } FULL
    read -ra FULL <<<"$2"
    . "$ROOT_DIR/maint/lib/packages.sh"
    packages_of_chosen_lanes | grep -x "$1"
}

long_lanes_get_their_packages() {
    . "$ROOT_DIR/maint/lib/lanes.sh"
    lanes_need nwchem-mpich --full
    lanes_need nwchem-mpich '' apps
    lanes_need openmpi-bin --full sim
    refute lanes_need qemu-user ''
    refute lanes_need nwchem-mpich ''
    refute lanes_need nwchem-mpich --full sim
    refute lanes_need openmpi-bin '' sim
}

check "apt is not run when nothing is missing" leaves_apt_alone
check "only the missing packages are installed" installs_the_missing
check "another system gets a list of packages" lists_without_apt
check "applications and rivals are installed when their lanes run, and only then" \
    long_lanes_get_their_packages
