# shellcheck shell=bash
# The way of docs/installing.md that does without quickstart: MPICH's own configure, with
# --with-ibnem, on the tree that graft.sh left. It builds all of MPICH.

refuses_headers_without_library() {
    mkdir "$WORK/headers-only"
    cp -R "$PREFIX_DIR/include" "$WORK/headers-only/"
    refuses "needs libibnem" configure_ib --with-ibnem="$WORK/headers-only"
}

builds_and_runs() {
    local mpich=$WORK/manual
    configure_ib --prefix="$mpich" --with-ibnem="$PREFIX_DIR"
    make -j"$MAKE_JOBS"
    make install
    "$mpich/bin/mpicc" -o "$mpich/pingpong" "$ROOT_DIR/maint/pingpong.c"
    says "=> $mpich/lib/libmpi.so.12" env -u LD_LIBRARY_PATH ldd "$mpich/pingpong"
    mkdir "$mpich/counters"
    MPIR_CVAR_NEMESIS_IB_STATS_DIR=$mpich/counters timeout 120 "$PREFIX_DIR/bin/ibnem-sim" -- \
        "$mpich/bin/mpiexec" "${LOCAL_JOB[@]}" -n 2 "$mpich/pingpong" 3
    netmod_carried "$mpich/counters" 2
}

# MPICH's default is 16 bits for a rank.
refuses_a_job_it_cannot_number() {
    local program=$WORK/manual/far_ranks
    . "$ROOT_DIR/test/mpi/jobs.sh"
    "$WORK/manual/bin/mpicc" -o "$program" "$ROOT_DIR/test/mpi/far_ranks.c"
    says "heard from rank 32767" sparse_job "$PREFIX_DIR/bin/ibnem-sim" 32768 "$program"
    refuses "--with-ch3-rank-bits=32" sparse_job "$PREFIX_DIR/bin/ibnem-sim" 32769 "$program"
}

check "MPICH's configure: a prefix with the header but no library" refuses_headers_without_library
prerequisite "MPICH built with --with-ibnem runs through the netmod" builds_and_runs
check "a build with 16-bit ranks refuses a larger job" refuses_a_job_it_cannot_number
