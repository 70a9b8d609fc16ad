# shellcheck shell=bash
# What the suites of this folder start from. It reads their arguments: [INSTALL_PREFIX] [--full].
# shellcheck disable=SC2034  # the suites use FULL and WORK

here=$(dirname "$(realpath "$0")")
. "$here/../lib.sh"
. "$here/../../maint/lib/common.sh"
. "$here/../../maint/lib/steps.sh"
. "$here/../../maint/lib/private-apt.sh"
. "$here/../../maint/lib/mpich-source.sh"
. "$here/../../maint/lib/jobs.sh"

PREFIX_DIR=$BUILD_DIR/install FULL=''
for argument; do
    if [[ $argument == --full ]]; then FULL=yes; else PREFIX_DIR=$(realpath -m -- "$argument"); fi
done
[[ -x $PREFIX_DIR/bin/ibnem-graft ]] ||
    die "usage: $0 [INSTALL_PREFIX] [--full], after maint/quickstart"
WORK=$scratch

# says TEXT COMMAND...: COMMAND succeeds, and its output holds TEXT.
says() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status == 0)) && [[ $output == *"$1"* ]]
}

# refuses TEXT COMMAND...: COMMAND fails, and its output holds TEXT.
refuses() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status != 0)) && [[ $output == *"$1"* ]]
}
