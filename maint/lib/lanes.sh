# shellcheck shell=bash
# The lanes of maint/check. Each builds what it needs, so that any of them can run alone.
# FULL is empty, or holds --full. "chosen" has the lanes that were named, each between spaces.

# The lanes of the first stage share the machine with builds, so no test of theirs may keep time.
readonly COMPUTING_LANES=(
    "format:clang-format on all C and C++"
    "shellcheck:shellcheck on all scripts"
    "python:flake8 and mypy on all Python"
    "layers:includes, and the calls of the glue, point only down the layers"
    "model:the protocol's model, in Spin"
    "unit:unit and property tests, under ASan and UBSan"
    "fuzz:the decoders of packets, datagrams and cards, under libFuzzer"
    "portability:builds with other compilers and headers, and for arm64; only with --full, or when named"
)
readonly TIDY_LANE="tidy:clang-tidy on all C and C++"
readonly GRAFT_LANE="graft:ibnem-graft and MPICH's configure, on MPICH's source"

# The other lanes have deadlines to meet, and so the machine to themselves, in this order.
readonly ADAPTER_LANES=(
    "sim:the software adapter"
    "verbs:verbs conformance on the software adapter"
    "fabric:libibnem on the software adapter, under ASan and UBSan"
    "tsan:libibnem on the software adapter, under TSan"
)
readonly MPI_LANES=(
    "quickstart:maint/quickstart, as a user runs it"
    "tools:the install and the scripts in maint/"
    "setup:the choice of ports, settings, MPI_T, ibnem-info and ibnem-qualify on the software adapter"
    "mpi:MPI programs on the software adapter"
    "faults:MPI programs under the software adapter's faults"
    "generator:generated MPI programs, with tiny budgets and under faults"
    "hardware:MPI programs on the software adapter's imitations of real nodes and drivers"
    "field:faults of memory, load and life cycle that users of RDMA meet"
    "suite:MPICH's own test suite"
    "scale:what a rank holds as the job grows, against its targets"
    "slurm:jobs under a private Slurm; only with --full, or when named"
    "apps:real applications; only with --full, or when named"
    "osu:the OSU benchmarks on the software adapter"
    "instructions:the instructions that a small message costs, against a budget"
    "softroce:verbs conformance and MPI on the kernel's Soft-RoCE"
)
# shellcheck disable=SC2034  # used by maint/check
readonly LANES=("${COMPUTING_LANES[@]}" "$TIDY_LANE" "$GRAFT_LANE" "${ADAPTER_LANES[@]}"
    "${MPI_LANES[@]}")

readonly PREFIX_DIR=$BUILD_DIR/install TREES=$BUILD_DIR/obj
readonly INSTALLED_IN_THIS_RUN=$BUILD_DIR/check.installed

# is_chosen LANE[:TITLE]...: whether any of them is.
is_chosen() {
    local entry
    for entry; do [[ $chosen && $chosen != *" ${entry%%:*} "* ]] || return 0; done
    return 1
}

# runs_long_lane LANE: for one that runs only with --full, or when it is named.
runs_long_lane() { is_chosen "$1" && [[ ${FULL[*]} || $chosen ]]; }

is_debian_on_x86() { [[ $(uname -m) == x86_64 ]] && have apt-get; }

# A lane installs nothing itself, so all that it needs must be listed here.
packages_of_chosen_lanes() {
    local packages=("${BUILD_PACKAGES[@]}" "${LINT_PACKAGES[@]}" "${TEST_PACKAGES[@]}")
    if is_chosen sim && ((${#FULL[@]})); then packages+=("${RIVAL_PACKAGES[@]}"); fi
    if runs_long_lane slurm; then packages+=("${SLURM_PACKAGES[@]}"); fi
    if runs_long_lane apps; then packages+=("${APPLICATION_PACKAGES[@]}"); fi
    if is_chosen softroce && is_debian_on_x86; then packages+=("${SOFTROCE_PACKAGES[@]}"); fi
    if runs_long_lane portability && is_debian_on_x86; then packages+=("${ARM64_PACKAGES[@]}"); fi
    printf '%s\n' "${packages[@]}"
}

# build_test_tree NAME CXXFLAGS "TARGET..." OPTION...
build_test_tree() {
    local name=$1 flags=$2 targets
    read -ra targets <<<"$3"
    shift 3
    (
        # Paths relative to the clone let all clones share ccache's results.
        export PATH=/usr/lib/ccache:/usr/lib64/ccache:$PATH CCACHE_BASEDIR=$ROOT_DIR
        # shellcheck disable=SC2153  # CACHE_DIR is no misspelling
        export CCACHE_DIR=$CACHE_DIR/ccache CCACHE_NOHASHDIR=1 CCACHE_MAXSIZE=2G
        configure_tree "$name" --enable-tests --enable-werror "CXXFLAGS=$flags" "$@"
        make_tree "$name" "${targets[@]}"
    )
}

# The adapter and its tests. libibnem's tests have trees of their own, so only --full adds them.
build_plain() {
    local wanted="ibnem-sim src/sim/libibnem-sim.la test/sim/sim_tests test/verbs/conformance"
    wanted+=" test/sim/line_trip" # for test/sim/bench
    ((${#FULL[@]} == 0)) || wanted="all check TESTS="
    build_test_tree plain "-O2 -g1" "$wanted"
}

build_asan() {
    build_test_tree asan "-O1 -g1" "$1" --enable-debug --with-sanitizer=address,undefined
}

build_tsan() { build_test_tree tsan "-O1 -g1" test/fabric/fabric_tests --with-sanitizer=thread; }

# A second install would replace files under the lane that runs beside it.
install_once() {
    [[ -e $INSTALLED_IN_THIS_RUN ]] || maint/quickstart --build-only
    touch "$INSTALLED_IN_THIS_RUN"
}

build_install() { with_lock "$INSTALLED_IN_THIS_RUN.lock" install_once; }

build_for_adapter_lanes() {
    build_plain
    if is_chosen fabric; then build_asan test/fabric/fabric_tests; fi
    if is_chosen tsan; then build_tsan; fi
}

build_for_mpi_lanes() {
    build_install
    if is_chosen suite; then test/suite/run "$PREFIX_DIR" --list fast --build-only; fi
    if is_chosen softroce && is_debian_on_x86; then maint/softroce --fetch-only; fi
}

lane_format() { run_suite maint/lint format; }

lane_shellcheck() { run_suite maint/lint shellcheck; }

lane_python() { run_suite maint/lint python; }

lane_layers() { run_suite maint/lint layers; }

lane_tidy() {
    build_install
    run_suite maint/lint tidy
}

lane_model() { run_suite test/model/run "${FULL[@]}"; }

lane_unit() {
    build_asan "test/unit/unit_tests test/unit/connection/connection_tests"
    run_suite test/unit/run "$TREES/asan"
}

lane_fuzz() { run_suite test/fuzz/run "${FULL[@]}"; }

lane_portability() {
    runs_long_lane portability || return 0
    if is_debian_on_x86; then
        run_suite test/portability/run
    else
        skip_suite "other compilers, and arm64: their toolchains need Debian on x86-64"
    fi
}

lane_sim() {
    build_plain
    run_suite test/sim/run "$TREES/plain" "${FULL[@]}"
}

lane_verbs() {
    build_plain
    run_suite test/verbs/run-sim "$TREES/plain"
}

plain_sim() { echo "$TREES/plain/ibnem-sim"; }

lane_fabric() {
    build_plain
    build_asan test/fabric/fabric_tests
    run_suite test/fabric/run "$TREES/asan" "$(plain_sim)" "${FULL[@]}"
}

lane_tsan() {
    build_plain
    build_tsan
    run_suite test/fabric/run "$TREES/tsan" "$(plain_sim)" "${FULL[@]}"
}

# quickstart itself fails unless its jobs ran through the netmod.
lane_quickstart() {
    maint/quickstart
    count 1 0
}

lane_graft() {
    build_install
    run_suite test/tools/run-graft "$PREFIX_DIR" "${FULL[@]}"
}

lane_tools() {
    build_install
    run_suite test/tools/run "$PREFIX_DIR" "${FULL[@]}"
}

lane_setup() {
    build_install
    run_suite test/setup/run "$PREFIX_DIR" "${FULL[@]}"
}

lane_mpi() {
    build_install
    run_suite test/mpi/run "$PREFIX_DIR" "${FULL[@]}"
}

lane_faults() {
    build_install
    run_suite test/mpi/run-faults "$PREFIX_DIR" "${FULL[@]}"
}

lane_generator() {
    build_install
    run_suite test/generator/run "$PREFIX_DIR" "${FULL[@]}"
}

lane_hardware() {
    build_install
    run_suite test/hardware/run "$PREFIX_DIR" "${FULL[@]}"
}

lane_field() {
    build_install
    run_suite test/field/run "$PREFIX_DIR" "${FULL[@]}"
}

mpich_suite() { run_suite test/suite/run "$PREFIX_DIR" "$@"; }

lane_suite() {
    local part variant
    build_install
    if ((${#FULL[@]})); then
        for part in main algorithms fault-tolerance; do mpich_suite --part $part; done
    else
        mpich_suite --list fast
    fi
    for variant in tiny chaos paired datagrams hybrid-chaos; do
        if ((${#FULL[@]})); then
            mpich_suite --variant $variant --patience 5 pt2pt coll rma
        else
            mpich_suite --variant $variant --list core
        fi
    done
    for variant in plain tcp; do mpich_suite --variant $variant --xfail --list cancel; done
}

lane_scale() {
    build_install
    if ((${#FULL[@]})); then maint/scale; else maint/scale 16; fi
    maint/dense memory
    count 2 0
}

lane_slurm() {
    runs_long_lane slurm || return 0
    build_install
    if ((EUID == 0)); then
        run_suite test/slurm/run "$PREFIX_DIR"
    else
        skip_suite "Slurm: its daemons and their namespaces need root"
    fi
}

lane_apps() {
    runs_long_lane apps || return 0
    build_install
    run_suite test/apps/run "$PREFIX_DIR"
}

lane_osu() {
    build_install
    run_suite test/osu/run "$PREFIX_DIR" "$BUILD_DIR/osu" "${FULL[@]}"
}

lane_instructions() {
    build_install
    run_suite test/instructions/run
}

on_softroce() {
    run_suite maint/softroce --topology pair --timeout "$SUITE_TIME_LIMIT" --env IBNEM_TEST \
        --kernel "$1" -- "${@:2}"
}

lane_softroce() {
    local kernel kernels=(6.1)
    if ! is_debian_on_x86; then
        skip_suite "Soft-RoCE: maint/softroce needs Debian on x86-64"
        return
    fi
    build_plain
    build_install
    ((${#FULL[@]} == 0)) || kernels+=(6.12)
    for kernel in "${kernels[@]}"; do
        on_softroce "$kernel" test/verbs/run "$TREES/plain"
        on_softroce "$kernel" test/osu/run-softroce "$PREFIX_DIR" "$BUILD_DIR/osu" "${FULL[@]}"
        ((${#FULL[@]} == 0)) || on_softroce "$kernel" test/mpi/run-softroce "$PREFIX_DIR" --full
        ((${#FULL[@]} == 0)) || on_softroce "$kernel" test/setup/run-softroce "$PREFIX_DIR"
        ((${#FULL[@]})) || continue
        run_suite test/field/run-softroce "$PREFIX_DIR" --full --kernel "$kernel"
        run_suite test/suite/run-softroce "$PREFIX_DIR" --kernel "$kernel"
    done
}
