# shellcheck shell=bash
# What every script in maint/ starts from: its folders, its messages and locks.
# A variable in capitals is shared between the files of this folder.

ROOT_DIR=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck disable=SC2034  # used by the scripts that read this file
{
    BUILD_DIR=$ROOT_DIR/build
    CACHE_DIR=$(realpath -m "${IBNEM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ibnem}")
    MAKE_JOBS=${IBNEM_JOBS:-$(nproc)}
}

say() { echo "${0##*/}: $*"; }

die() {
    say "$@" >&2
    exit "${FAILURE_STATUS:-1}"
}

have() { command -v "$1" >/dev/null; }

# A short name for whatever is on standard input.
digest() { sha256sum | cut -c1-16; }

# A short name that changes whenever the file $1, or a file below the folder $1, does.
tree_state() {
    find "$1" -name .git -prune -o ! -type d -printf '%p %s %T@\n' | LC_ALL=C sort | digest
}

# is_current STAMP VALUE: whether the work that STAMP stands for was last done for VALUE.
is_current() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# with_lock FILE COMMAND...: runs COMMAND while no other process holds FILE.
with_lock() {
    local lock_file=$1 lock_descriptor
    shift
    mkdir -p "${lock_file%/*}" || die "cannot create ${lock_file%/*}. Check who owns its parent."
    exec {lock_descriptor}>>"$lock_file" || die "cannot write $lock_file. Check who owns it."
    if ! flock --nonblock "$lock_descriptor"; then
        say "waiting for another run, which holds $lock_file" >&2
        flock "$lock_descriptor"
    fi
    "$@"
    exec {lock_descriptor}>&-
}

# need_plain_path WHAT PATH REMEDY
need_plain_path() {
    [[ $2 =~ ^[[:alnum:]_./+@~-]+$ ]] ||
        die "$1 is \"$2\", but Autotools cannot build with spaces or special characters in a path. $3"
}

# need_writable FOLDER REMEDY: creates FOLDER if need be.
need_writable() {
    mkdir -p "$1" 2>/dev/null && [[ -w $1 ]] && return
    die "cannot write in the folder $1. $2"
}

# Refuses at once what would otherwise fail obscurely, deep inside a build.
check_folders() {
    [[ $MAKE_JOBS =~ ^[1-9][0-9]*$ ]] || die "IBNEM_JOBS is \"$MAKE_JOBS\". Set it to a number, such as 4."
    need_plain_path "this clone" "$ROOT_DIR" "Move it."
    need_plain_path "the cache" "$CACHE_DIR" "Set IBNEM_CACHE to another folder."
    need_writable "$BUILD_DIR" "Work in a clone of your own."
    need_writable "$CACHE_DIR" "Set IBNEM_CACHE to another folder."
}

is_elf() { [[ $(head -c 4 "$1" | tr -d '\0') == $'\177ELF' ]]; }

# need_value OPTION [VALUE...]: for option parsers, which pass their remaining arguments.
need_value() { [[ -n ${2-} ]] || die "$1 needs a value (see --help)"; }
