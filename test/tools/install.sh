# shellcheck shell=bash
# The install is whole, and leans on nothing outside its prefix but the system.

has_public_files() {
    ls "$PREFIX_DIR"/{bin/{mpiexec,mpicc,ibnem-info,ibnem-sim,ibnem-graft},include/mpi.h} \
        "$PREFIX_DIR"/lib/{libmpi.so.12,libmpich.so.12,libibnem.so} \
        "$PREFIX_DIR"/share/{man/man7/ibnem.7,doc/ibnem/LICENSE,ibnem/modulefiles/ibnem/*}
}

pkg_config_finds_libibnem() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$PREFIX_DIR/lib/pkgconfig pkg-config --cflags --libs ibnem)
    printf '#include <ibnem/ibnem.h>\nint main(void) { return !ibnem_group_hash(""); }\n' |
        "${CC:-gcc}" -x c - -o "$WORK/linked" "${flags[@]}"
    LD_LIBRARY_PATH=$PREFIX_DIR/lib "$WORK/linked"
}

run_paths_stay_inside() {
    local file
    while read -r file; do
        is_elf "$file" || continue
        echo "$file"
        patchelf --print-rpath "$file" | tr : '\n' |
            awk -v prefix="$PREFIX_DIR/" 'NF && index($0, prefix) != 1 { print; bad = 1 }
                END { exit bad }'
    done < <(find "$PREFIX_DIR"/{bin,lib} -type f)
}

scripts_name_no_other_prefix() {
    refute grep -rIF -e "$CACHE_DIR/mpich-" -e /ibnem-prefix "$PREFIX_DIR"/{bin,lib,include}
}

compiles_c_against_the_prefix() {
    "$PREFIX_DIR/bin/mpicc" -o "$WORK/pingpong" "$ROOT_DIR/maint/pingpong.c"
    says "=> $PREFIX_DIR/lib/libmpi.so.12" env -u LD_LIBRARY_PATH ldd "$WORK/pingpong"
    says "=> $PREFIX_DIR/lib/libibnem.so" env -u LD_LIBRARY_PATH ldd "$WORK/pingpong"
}

runs_fortran() {
    cat >"$WORK/sum.f90" <<'END'
program sum_of_ranks
  use mpi_f08
  integer :: rank, total
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  print '(a, i0)', 'total ', total
  call MPI_Finalize()
end program
END
    "$PREFIX_DIR/bin/mpifort" -o "$WORK/sum" "$WORK/sum.f90"
    mkdir "$WORK/sum.counters"
    MPIR_CVAR_NEMESIS_IB_STATS_DIR=$WORK/sum.counters says "total 6" timeout 60 \
        "$PREFIX_DIR/bin/ibnem-sim" -- "$PREFIX_DIR/bin/mpiexec" "${LOCAL_JOB[@]}" -n 3 "$WORK/sum"
    netmod_carried "$WORK/sum.counters" 3
}

# Another clone may have put its own glue in the shared cache, hence two runs.
rebuilds_nothing() {
    local quickstart=("$ROOT_DIR/maint/quickstart" --build-only --prefix "$PREFIX_DIR")
    "${quickstart[@]}"
    touch "$WORK/first-run-ended"
    "${quickstart[@]}" | tee "$WORK/second-run"
    refute grep -E '^==> .*(MPICH|libmpi|Configuring)' "$WORK/second-run"
    find "$BUILD_DIR"/obj/release* "$PREFIX_DIR/lib" -newer "$WORK/first-run-ended" \
        \( -name '*.o' -o -name 'libmpi*' \) | refute grep .
}

keeps_only_an_unmoved_build() {
    . "$ROOT_DIR/maint/lib/mpich-build.sh"
    MPICH_ENTRY=$WORK/entry
    mkdir -p "$MPICH_ENTRY/obj"
    echo "abs_top_builddir = $MPICH_ENTRY/obj" >"$MPICH_ENTRY/obj/Makefile"
    discard_moved_build
    cp -R "$MPICH_ENTRY" "$WORK/copied-entry"
    MPICH_ENTRY=$WORK/copied-entry discard_moved_build
    [[ -d $MPICH_ENTRY/obj && ! -e $WORK/copied-entry/obj ]]
}

check "the install has its public files" has_public_files
check "pkg-config finds libibnem" pkg_config_finds_libibnem
check "every run path lies in the prefix" run_paths_stay_inside
check "no script or header names the cache" scripts_name_no_other_prefix
check "mpicc links with the prefix's libmpi and libibnem" compiles_c_against_the_prefix
if have gfortran; then
    check "a Fortran program runs through the netmod" runs_fortran
else
    skip "Fortran: there is no gfortran"
fi
check "a cached build of MPICH is dropped if it was moved, and only then" keeps_only_an_unmoved_build
check "a second quickstart rebuilds nothing" rebuilds_nothing
