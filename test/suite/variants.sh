# shellcheck shell=bash
# The conditions under which a test can run. Each variant_NAME takes the number of ranks and a seed,
# and sets the arrays "environment", "launcher" (what precedes mpiexec) and "wrapper" (what precedes
# the program). PROOF[NAME] must be true of a whole run, or its condition never took effect.
# shellcheck disable=SC2034,SC2154  # shared with run

readonly IB=MPIR_CVAR_NEMESIS_IB
declare -rA PROOF=(
    [plain]='total["packets"] > 0'
    [tiny]='total["stalls"] > 0'
    [chaos]='total["faults"] > 0 && total["repairs"] > 0'
    [datagrams]='total["packets"] > 0 && total["rdma_bytes"] == 0'
    [hybrid-chaos]='total["faults"] > 0 && total["repairs"] > 0 && total["rdma_bytes"] > 0'
    [paired]='total["packets"] > 0 && shared_memory > 0'
    [softroce]='total["packets"] > 0'
    [tcp]='total["processes"] == 0'
)

variant_plain() {
    environment=(MPIR_CVAR_NOLOCAL=1)
    launcher=("$prefix/bin/ibnem-sim" --report "$scratch/report.json" "${@:3}" --)
    wrapper=()
}

variant_tiny() {
    variant_plain
    environment+=("${IB}_PINNED_MAX=192K" "${IB}_VBUF_SIZE=2K" "${IB}_CREDITS=2" "${IB}_SRQ_SIZE=4"
        "${IB}_SRQ_MAX_SIZE=16")
}

# With the default ACK_TIMEOUT a dead path costs half a second, and chaos kills several a second.
variant_chaos() {
    variant_plain "$1" "$2" --fault chaos --seed "$2"
    environment+=("${IB}_ACK_TIMEOUT=8")
}

variant_datagrams() {
    variant_plain
    environment+=("${IB}_RC_MAX=0")
}

variant_hybrid-chaos() {
    variant_chaos "$@"
    environment+=("${IB}_RC_MAX=1")
}

variant_paired() {
    variant_plain
    environment=(MPIR_CVAR_NOLOCAL=0 "MPIR_CVAR_NUM_CLIQUES=$((($1 + 1) / 2))")
}

variant_softroce() {
    [[ -d /sys/class/infiniband/rxe1 ]] || die "there is no rxe1. Run this inside maint/softroce."
    environment=(MPIR_CVAR_NOLOCAL=1) launcher=() wrapper=("$here/../on-own-device")
}

variant_tcp() {
    environment=(MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_NEMESIS_NETMOD=tcp)
    launcher=() wrapper=()
}
