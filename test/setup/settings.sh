# shellcheck shell=bash disable=SC2154  # run sets the variables
# Settings from the environment, a site file and MVAPICH2's variables, and through MPI_T.

said_once_per_job() {
    MPIR_CVAR_NEMESIS_IB_CREDIT=8 MV2_SRQ_SIZE=many carried 4 load all-to-all
    said_once "The nearest is MPIR_CVAR_NEMESIS_IB_CREDITS."
    said_once "ignores MV2_SRQ_SIZE=many: it must be a whole number"
    refute job ACK_TIMEOUT=180 APM=maybe 4 load all-to-all
    said_once "MPIR_CVAR_NEMESIS_IB_ACK_TIMEOUT=180: it must be a whole number from 1 to 31"
    said_once "MPIR_CVAR_NEMESIS_IB_APM=maybe: it must be on or off"
}

lowered_srq() {
    carried SRQ_SIZE=512 PINNED_MAX=1M 4 load all-to-all
    said_once "lowers SRQ_SIZE from 512 to "
    carried PINNED_MAX=1M 2 steps
    refute said lowers
}

site_file() {
    local file=$scratch/site.conf
    printf '\357\273\277# site\r\nexport SRQ_SIZE = "32"\r\nCREDITS=8 # few\r\n' >"$file"
    carried SITE_FILE="$file" CREDITS=9 VERBOSE=YES 2 steps
    said "SRQ_SIZE = 32 ($file:2)" "CREDITS = 9 (environment)" "9 credits a peer" "SRQ: 32 receives"
    refute job SITE_FILE="$file.absent" 2 steps
    said_once "cannot read the site file $file.absent: No such file"
}

mvapich2_script() {
    export MV2_IBA_HCA=sim1:sim2 MV2_NUM_HCAS=1 MV2_DEFAULT_PORT=2 MV2_DEFAULT_MTU=IBV_MTU_1024 \
        MV2_NUM_QP_PER_PORT=2 MV2_SRQ_SIZE=64 MV2_SRQ_LIMIT=10 MV2_SRQ_MAX_SIZE=128 MV2_USE_APM=0 \
        MV2_VBUF_TOTAL_SIZE=4096 MV2_IBA_EAGER_THRESHOLD=1M MV2_USE_BLOCKING=0 \
        MV2_SHOW_ENV_INFO=2 MV2_ENABLE_AFFINITY=0
    carried SRQ_SIZE=48 --hcas 3 2 steps
    said_once "  port "
    said "port sim1:2: " "MTU 1024" "path migration: off" "buffers: 4096 B each" \
        "SRQ: 48 receives, limit 10, capacity 128" "QPS_PER_PORT = 2 (MV2_NUM_QP_PER_PORT)"
    said_once ignores
    said "ignores MVAPICH's MV2_ENABLE_AFFINITY."
    counters 'all(.rdma_bytes == 0 and .path_rearms == 0 and .idle_sleeps == 0)'
    unset "${!MV2_@}"
    MV2_NUM_PORTS=1 chooses "sim0:1 sim1:1" --hcas 2
}

mvapich2_script_from_another_cluster() {
    MV2_IBA_HCA=mlx4_0 MV2_DEFAULT_PORT=3 carried 2 steps
    said_once "ignores MV2_IBA_HCA=mlx4_0: there is no mlx4_0. The ports here are sim0:1, sim0:2."
    said_once "ignores MV2_DEFAULT_PORT=3"
}

mpivars_lists_all() {
    local name
    MPIR_CVAR_NEMESIS_IB_SRQ_SIZE=0x40 timeout 60 "$prefix/bin/ibnem-sim" --hcas 0 -- \
        "$prefix/bin/mpivars" >"$scratch/output"
    grep -E 'MPIR_CVAR_NEMESIS_IB_SRQ_SIZE *=64\s' "$scratch/output"
    while read -r name; do
        grep -qE "^\s(MPIR_CVAR_NEMESIS_IB|nemesis_ib)_$name\b" "$scratch/output"
    done < <("$prefix/bin/ibnem-info" --settings --counters | awk -F'`' 'NF > 1 { print $2 }')
}

switches_netmod() {
    MPIR_CVAR_DEBUG_SUMMARY=1 carried 2 steps
    said_once "uses the ib netmod"
    MPIR_CVAR_NEMESIS_NETMOD=tcp job VERBOSE=on --hcas 0 2 steps
    refute said "uses the ib netmod"
    [[ ! -e $stats ]]
}

under_debians_name() {
    cp "$programs/steps" "$programs/foreign"
    patchelf --replace-needed libmpi.so.12 libmpich.so.12 "$programs/foreign"
    patchelf --remove-rpath "$programs/foreign"
    LD_LIBRARY_PATH=$prefix/lib carried 2 foreign
}

check "a bad value or a misspelt name is reported once per job" said_once_per_job
check "an SRQ_SIZE that does not fit is lowered aloud, and the default quietly" lowered_srq
check "a site file sets what the environment does not" site_file
check "an MVAPICH2 job script takes effect, below our own names" mvapich2_script
check "its absent adapter and port are ignored with a warning" mvapich2_script_from_another_cluster
check "mpivars lists every setting and counter, even with no adapter" mpivars_lists_all
check "MPI_T reads settings and live counters" carried CREDITS=48 PINNED_MAX=2M 2 variables
check "the netmod is switched at run time, and says when it is in use" switches_netmod
check "a program that asks for Debian's libmpich runs" under_debians_name
