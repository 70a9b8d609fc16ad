# shellcheck shell=bash
# The MPI libraries that can be measured. All have MPICH's ABI, so the same programs run on each:
# a folder on LD_LIBRARY_PATH holds the library under the name that the programs ask for.

readonly IBNEM_PREFIX=$BUILD_DIR/install RACE_PROGRAMS=$BUILD_DIR/obj/race
readonly MVAPICH_PREFIX=$CACHE_DIR/${OSU_PACKAGE/=/-}
STACKS=()
declare -A STACK_MPIEXEC STACK_LIBRARIES STACK_SETTINGS

# define_stack NAME MPIEXEC LIBMPI [VARIABLE=VALUE...]
# shellcheck disable=SC2034  # run_mpi reads these
define_stack() {
    local name=$1 links=$RACE_PROGRAMS/$1
    mkdir -p "$links"
    ln -sfn "$3" "$links/$(patchelf --print-soname "$IBNEM_PREFIX/lib/libmpi.so")"
    STACKS+=("$name")
    STACK_MPIEXEC[$name]=$2
    STACK_LIBRARIES[$name]=$links:${3%/*}
    STACK_SETTINGS[$name]=${*:4}
}

# On real adapters UCX is free to choose its accelerated transports. As it finalizes it now and then
# sends to a peer that has left, and by default would wait 9 s for the retries to end.
define_rival() {
    local settings=("UCX_TLS=rc_verbs,ud_verbs,self" UCX_RC_TIMEOUT=67ms)
    [[ -z ${HOST_FILE-} ]] || settings=("UCX_TLS=${UCX_TLS:-ib,self}")
    define_stack "$@" MPIR_CVAR_CH4_NETMOD=ucx "${settings[@]}"
}

define_own_stack() {
    define_stack "$1" "$IBNEM_PREFIX/bin/mpiexec" "$IBNEM_PREFIX/lib/libmpi.so" \
        "MPIR_CVAR_NEMESIS_NETMOD=$2"
}

# conda's files hold their prefix, so the install is made in place and marked when it is whole.
install_mvapich_if_missing() {
    [[ ! -f $MVAPICH_PREFIX/whole.stamp ]] || return 0
    have micromamba ||
        die "MVAPICH comes through micromamba, which is not on PATH. Install that, or leave" \
            "mvapich out of --stacks, or name an install of your own as mvapich=PREFIX."
    rm -rf "$MVAPICH_PREFIX"
    step "Downloading MVAPICH" mvapich-download micromamba create --yes --always-copy \
        --root-prefix "$MVAPICH_PREFIX.packages" --prefix "$MVAPICH_PREFIX" \
        --override-channels --channel conda-forge "$OSU_PACKAGE"
    rm -rf "$MVAPICH_PREFIX.packages"
    touch "$MVAPICH_PREFIX/whole.stamp"
}

define_debians_mpich() {
    need_packages mpich
    have mpiexec.mpich ||
        die "Debian's MPICH is not installed. Name a ch4:ucx of your own: ucx=PREFIX in --stacks."
    define_rival ucx "$(command -v mpiexec.mpich)" "/usr/lib/$(gcc -dumpmachine)/libmpich.so.12"
}

# define_rival_in NAME PREFIX
define_rival_in() {
    local prefix
    prefix=$(realpath -m "$2")
    [[ -x $prefix/bin/mpiexec && -e $prefix/lib/libmpi.so ]] ||
        die "$2 lacks bin/mpiexec or lib/libmpi.so. Name an install of MPICH or MVAPICH."
    define_rival "$1" "$prefix/bin/mpiexec" "$prefix/lib/libmpi.so"
}

# check_stack_list LIST: refuses a bad list before anything is installed for it.
check_stack_list() {
    local entry entries seen=,
    IFS=, read -ra entries <<<"$1"
    for entry in "${entries[@]}"; do
        [[ $entry =~ ^(ibnem|ucx|twin|mvapich|tcp|[a-z0-9_-]+=.+)$ && ! $entry =~ ^(ibnem|tcp|verbs)= ]] ||
            die "there is no stack \"$entry\". Use ibnem, ucx, twin, mvapich, tcp, or NAME=PREFIX for a rival."
        [[ $seen != *,${entry%%=*},* ]] || die "the stack ${entry%%=*} is named twice. Name it once."
        seen+=${entry%%=*},
    done
}

# prepare_stacks LIST: a comma list of names, and of NAME=PREFIX for further rivals.
prepare_stacks() {
    local entry entries
    check_stack_list "$1"
    [[ -x $IBNEM_PREFIX/bin/mpiexec ]] || die "build/install is missing. Run maint/quickstart."
    IFS=, read -ra entries <<<"$1"
    for entry in "${entries[@]}"; do
        case $entry in
        ibnem) define_own_stack ibnem ib ;;
        tcp) define_own_stack tcp tcp ;;
        ucx) define_debians_mpich ;;
        twin) define_twin ;;
        mvapich)
            with_lock "$CACHE_DIR/download.lock" install_mvapich_if_missing
            define_rival_in mvapich "$MVAPICH_PREFIX" ;;
        *) define_rival_in "${entry%%=*}" "${entry#*=}" ;;
        esac
    done
}

# build_race_program NAME [FLAG...]: from maint/racing/NAME.c. A RUNPATH yields to LD_LIBRARY_PATH.
build_race_program() {
    mkdir -p "$RACE_PROGRAMS"
    "$IBNEM_PREFIX/bin/mpicc" -O2 -g -pthread -Wl,--enable-new-dtags,--as-needed "${@:2}" \
        -o "$RACE_PROGRAMS/$1" "$ROOT_DIR/maint/racing/$1.c" ||
        die "cannot build maint/racing/$1.c. It needs build/install, and valgrind's headers."
}

# describe_stack NAME: the library's own word on its version and device, and its settings.
describe_stack() {
    local mpiexec=${STACK_MPIEXEC[$1]}
    "${mpiexec%/*}/mpichversion" 2>/dev/null |
        awk '/Version:/ { printf "%s %s ", $1, $NF } /Device:/ { printf "%s, ", $3 }' || :
    echo "with ${STACK_SETTINGS[$1]}"
}
