# shellcheck shell=bash
# shellcheck disable=SC2154  # run and launcher.sh set the variables
# Debian's verbs programs, unmodified. Root runs them as an unprivileged user.

unprivileged=()
((EUID != 0)) || unprivileged=("${as_nobody[@]}")
mkdir -m 777 "$scratch/open"
report=$scratch/open/report.json

user_sim() {
    rm -f "$report"
    timeout -k 5 120 "${unprivileged[@]}" "$scratch/bin/ibnem-sim" --report "$report" "$@"
}

shows_two_active_ports() { [[ $(user_sim -- ibv_devinfo -v | grep -c 'state:.*PORT_ACTIVE') == 2 ]]; }
check "ibv_devinfo -v" shows_two_active_ports

# The two ends spin, so each gets a CPU of its own if there are two.
mapfile -t cpus < <(python3 -c 'import os; print(*sorted(os.sched_getaffinity(0)), sep="\n")')

# pair LINK OPERATION PROGRAM [OPTION...]: 200 iterations, which the report must show.
pair() {
    # shellcheck disable=SC2016  # the inner shell expands these
    user_sim --link "$1" -- bash -c '
        port=$((20000 + $$ % 10000))
        IBNEM_SIM_HOST=0 taskset -c "$1" "${@:3}" -n 200 -p $port &
        until [[ $(ss -Htl "sport = :$port") ]]; do kill -0 $! && sleep 0.05 || exit; done
        IBNEM_SIM_HOST=1 taskset -c "$2" "${@:3}" -n 200 -p $port 127.0.0.1 && wait $!
    ' - "${cpus[0]}" "${cpus[-1]}" "${@:3}" >output 2>&1 || { cat output && false; }
    # The pingpong programs report bad data without failing.
    refute grep -i 'invalid data' output
    reported ".operations.$2 >= 200"
}

check "ibv_rc_pingpong -c" pair ib send ibv_rc_pingpong -c
check "ibv_rc_pingpong -c, sleeping on events" pair ib send ibv_rc_pingpong -c -e -s 100000
check "ibv_rc_pingpong -c on RoCE" pair roce send ibv_rc_pingpong -c -g 3
check "ibv_srq_pingpong -c" pair ib send ibv_srq_pingpong -c
check "ibv_ud_pingpong -c" pair ib ud_send ibv_ud_pingpong -c
check "ib_send_lat" pair ib send ib_send_lat -F
check "ib_write_lat" pair ib rdma_write ib_write_lat -F
check "ib_read_bw" pair ib rdma_read ib_read_bw -F
check "ib_write_bw" pair ib rdma_write ib_write_bw -F
check "ib_atomic_lat" pair ib atomic ib_atomic_lat -F
