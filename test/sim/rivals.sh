# shellcheck shell=bash
# shellcheck disable=SC2154  # run and programs.sh set the variables
# Other projects' MPI libraries, unmodified, as an unprivileged user.

install_packages() {
    . "$here/../../maint/lib/common.sh"
    . "$here/../../maint/lib/steps.sh"
    . "$here/../../maint/lib/packages.sh"
    need_packages "${RIVAL_PACKAGES[@]}"
}
prerequisite "Debian's MPICH and Open MPI are installed" install_packages

# osu_latency_over_ucx MPIEXEC OSU_LATENCY
osu_latency_over_ucx() {
    HOME=$scratch/open UCX_TLS=rc_verbs,ud_verbs,self MPIR_CVAR_CH4_NETMOD=ucx \
        user_sim -- "$1" -launcher fork -hosts localhost -n 2 "$2" -c -i 10 -x 2 | tee output
    [[ $(grep -c ' Pass$' output) == 23 ]]
    reported '.operations.send > 1000 and .operations.rdma_read > 100'
}

mvapich=$scratch/mvapich
osu_latency=$mvapich/libexec/osu-micro-benchmarks/mpi/pt2pt/osu_latency

# Away from MVAPICH, the benchmark takes whichever library has the name that it asks for.
on_debians_mpich() {
    install -D -t mpich/bin "$osu_latency"
    ln -s "$(pkg-config --variable=libdir libibverbs)/libmpich.so.12" mpich/libmpi.so.0
    LD_LIBRARY_PATH=$scratch/mpich osu_latency_over_ucx mpiexec.mpich "$scratch/mpich/bin/osu_latency"
}

if command -v micromamba >/dev/null; then
    prerequisite "MVAPICH 4.1 is installed" timeout 900 micromamba create --yes --always-copy \
        --root-prefix "$scratch/packages" --prefix "$mvapich" \
        --override-channels --channel conda-forge mvapich=4.1
    check "the adapter replaces every verb of MVAPICH's libibverbs" \
        covers_every_verb "$mvapich/lib/libibverbs.so.1"
    check "osu_latency -c on MVAPICH" osu_latency_over_ucx "$mvapich/bin/mpiexec" "$osu_latency"
    check "osu_latency -c on Debian's MPICH" on_debians_mpich
else
    skip "MVAPICH, and OSU on Debian's MPICH: there is no micromamba"
fi

build_for_open_mpi() {
    mpicc.openmpi -O2 "$here/checked_ring.c" -o checked_ring
    cc -shared -fPIC "$here/alternate_port.c" -o alternate_port.so -ldl
}

# open_mpi OPTION...: Open MPI asks for a pair's attributes with an empty mask.
open_mpi() {
    HOME=$scratch/open OMPI_MCA_btl_openib_allow_ib=1 OMPI_MCA_btl_openib_ib_timeout=12 \
        user_sim --set query_all_attributes=1 "$@" -- mpiexec.openmpi --oversubscribe -n 2 \
        --mca oob_tcp_if_include lo --mca pml ob1 --mca btl openib,self ./checked_ring 300 >output
    grep '300 rounds checked' output
}

fails_without_migration() {
    refute open_mpi --fault path-down:after=200
    reported '.faults["path-down"] == 1 and .path_migrations == 0'
}

fails_without_the_alternates_port() {
    OMPI_MCA_btl_openib_enable_apm_over_ports=1 \
        refute open_mpi --lmc 0 --fault port-down:host=1,port=1,after=100 2>errors
    grep 'load_apm.*Invalid argument' errors
    reported '.faults["port-down"] == 1 and .path_migrations == 0'
}

migrates_over_lids() {
    LD_PRELOAD=$scratch/alternate_port.so OMPI_MCA_btl_openib_max_lmc=0 \
        OMPI_MCA_btl_openib_enable_apm_over_lmc=-1 open_mpi --ports 1 --fault path-down:after=200
    reported '.faults["path-down"] == 1 and .path_migrations >= 2'
}

migrates_over_ports() {
    LD_PRELOAD=$scratch/alternate_port.so OMPI_MCA_btl_openib_enable_apm_over_ports=1 \
        open_mpi --lmc 0 --fault port-down:host=1,port=1,after=100
    reported '.faults["port-down"] == 1 and .path_migrations >= 2 and .ports[1].bytes_sent > 0'
}

prerequisite "a program builds for Open MPI" build_for_open_mpi
check "Open MPI's openib carries checked traffic" open_mpi
check "Open MPI fails when its path dies" fails_without_migration
check "Open MPI's own alternate path is refused, as Linux would" fails_without_the_alternates_port
check "Open MPI survives a dead path by migrating to another LID" migrates_over_lids
check "Open MPI survives a dead port by migrating to the other" migrates_over_ports
