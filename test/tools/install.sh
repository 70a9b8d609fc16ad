# shellcheck shell=bash
# The install is whole, and leans on nothing outside its prefix but the system.

has_public_files() {
    ls "$PREFIX_DIR"/{bin/{mpiexec,mpicc,mpicxx,ibnem-info,ibnem-qualify,ibnem-sim,ibnem-graft},include/mpi.h} \
        "$PREFIX_DIR"/lib/{libmpi.so.12,libmpich.so.12,libmpicxx.so.12,libmpichcxx.so.12,libibnem.so} \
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

sums_ranks() {
    MPIR_CVAR_NEMESIS_IB_STATS_DIR=$1.counters says "total 6" timeout 60 \
        "$PREFIX_DIR/bin/ibnem-sim" -- "$PREFIX_DIR/bin/mpiexec" "${LOCAL_JOB[@]}" -n 3 "$1"
    netmod_carried "$1.counters" 3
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
    sums_ranks "$WORK/sum"
}

# Another MPI comes first on PATH until the module is loaded, and offers every language.
cmake_finds_us() {
    local project=$WORK/cmake name languages=(C CXX)
    mkdir -p "$project"/other/bin
    for name in mpiexec mpicc mpicxx mpic++ mpiCC mpif90 mpifort; do
        printf '#!/bin/sh\necho %s >>%s/other/called\n' "$name" "$project" |
            install /dev/stdin "$project/other/bin/$name"
    done
    ! have gfortran || languages+=(Fortran)
    cat >"$project/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.10)
project(sum ${languages[*]})
find_package(MPI REQUIRED)
add_executable(sum sum.cpp)
target_link_libraries(sum MPI::MPI_CXX)
END
    cat >"$project/sum.cpp" <<'END'
#include <mpi.h>
#include <iostream>
int main() {
  MPI::Init();
  int total = MPI::COMM_WORLD.Get_rank() + 1;
  MPI::COMM_WORLD.Allreduce(MPI::IN_PLACE, &total, 1, MPI::INT, MPI::SUM);
  std::cout << "total " + std::to_string(total) << std::endl;
  MPI::Finalize();
}
END
    PATH=$project/other/bin:$PATH
    eval "$(MODULEPATH=$PREFIX_DIR/share/ibnem/modulefiles modulecmd bash load ibnem)"
    cmake -S "$project" -B "$project/build"
    cmake --build "$project/build"
    [[ ! -e $project/other/called ]]
    grep -E '^MPI(EXEC_EXECUTABLE|_\w+_COMPILER|_mpi\w*_LIBRARY):' "$project/build/CMakeCache.txt" |
        refute grep -vF "=$PREFIX_DIR/"
    says "=> $PREFIX_DIR/lib/libmpicxx.so.12" ldd "$project/build/sum"
    sums_ranks "$project/build/sum"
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
check "with the module loaded, CMake finds only us, and C++ runs" cmake_finds_us
check "a cached build of MPICH is dropped if it was moved, and only then" keeps_only_an_unmoved_build
check "a second quickstart rebuilds nothing" rebuilds_nothing
