# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154  # inner shells expand the quoted text; run sets the variables
# ibnem-sim as a command: its options, what it passes on, and whom it keeps out.

# refuses WORDS OPTION...: the message must hold WORDS, and the command must not run.
refuses() {
    local status=0
    sim "${@:2}" -- touch ran 2>message || status=$?
    cat message
    ((status == 2))
    grep -F -- "$1" message
    [[ ! -e ran ]]
}

while IFS='|' read -r options words; do
    read -ra arguments <<<"$options"
    check "refuses $options" refuses "$words" "${arguments[@]}"
done <<'END'
--speed 3|--hcas N
--hcas 17|from 0 to 16
--preset cray|connectx, gpu-ib
--ranks-per-host 0|from 1 to 4096
--ports two|from 1 to 4
--lmc 8|from 0 to 7
--seed -1|a whole number
--link tcp|ib, roce
--set max_qp|KEY=VALUE
--set max_qps=4|max_qp, max_cq
--set active_mtu=1500|256, 512, 1024, 2048, 4096
--set max_msg_sz=1X|such as 4096 or 64K
--set memlock=lots|"rlimit" or "unlimited"
--set 0.0.3:state=down|within --hcas and --ports
--set 0.0.1:max_qp=4|Leave out the port
--set gids=v2-ipv4|gids needs a RoCE port
--set bond=2|needs a RoCE port
--set 0.1:shuffle=1|Name only the host
--set command_time=5|200ms
--link roce --set gids=v2-ipv4@101|from 1 to 100
--fault port-up|port-down, path-down
--fault port-down:node=1|host, hca, port
--fault port-down:at=5|200ms
--fault port-down:port=3|no such port
--fault port-down:every=1s,for=2s|shorter than "every"
--fault qp-error:for=1s|Leave out "for"
--fault qp-error:every=5|500ops
--fault qp-error:at=1s,after=5|Use "after" alone
--fault ud-drop:rate=2|0.05 or 5%
--fault gid-move|needs a RoCE port
END

# exits_with STATUS ARGUMENT...
exits_with() {
    local status=0
    sim "${@:2}" || status=$?
    ((status == $1))
}

check "needs a command" exits_with 2 --hcas 2
check "passes on the exit status" exits_with 42 -- sh -c 'exit 42'
check "passes on death by a signal" exits_with 138 -- sh -c 'kill -USR1 $$'
check "reports a missing command" exits_with 127 -- ./no-such-command
check "will not run without its report" exits_with 125 --report no/such/folder -- true
check "passes on a signal" exits_with 7 -- \
    sh -c 'trap "exit 7" TERM; kill -TERM $PPID; while :; do sleep 0.05; done'

sets_the_environment() {
    [[ $(LD_PRELOAD=libm.so.6 sim -- printenv LD_PRELOAD) == "libm.so.6:$(realpath "$library")" ]]
    [[ $(unset MPIR_CVAR_NOLOCAL && sim -- printenv MPIR_CVAR_NOLOCAL) == 1 ]]
    [[ $(MPIR_CVAR_NOLOCAL=0 sim -- printenv MPIR_CVAR_NOLOCAL) == 0 ]]
}
check "adds itself to LD_PRELOAD, and sets MPIR_CVAR_NOLOCAL unless it is set" sets_the_environment

chooses_the_host() {
    local devices=(ibv_devinfo --list) named=(--set 3:name=third --set "5:name=fifth" -- env)
    sim "${named[@]}" PMI_RANK=3 "${devices[@]}" | grep third
    sim "${named[@]}" OMPI_COMM_WORLD_RANK=3 "${devices[@]}" | grep third
    sim "${named[@]}" PMI_RANK=3 IBNEM_SIM_HOST=5 "${devices[@]}" | grep fifth
    refute sim -- env IBNEM_SIM_HOST=1024 "${devices[@]}" 2>message
    grep 'from 0 to 1023' message
}
check "takes the host from IBNEM_SIM_HOST, else from the rank" chooses_the_host

datagrams_lost_with_seed() {
    sim --seed "$1" --report "$report" --fault ud-drop:rate=0.25 -- "$build/test/sim/sim_tests" \
        --gtest_filter=Fault.UdDropLosesItsShare >/dev/null
    jq '.faults["ud-drop"]' "$report"
}

replays_by_seed() {
    [[ $(datagrams_lost_with_seed 5) == $(datagrams_lost_with_seed 5) ]]
    [[ $(datagrams_lost_with_seed 5) != $(datagrams_lost_with_seed 6) ]]
}
check "one seed makes the same choices, and another seed others" replays_by_seed

# The command kills the launcher, and only then opens the adapter.
outlives_the_launcher() {
    local before
    before=$(ls -A . /dev/shm)
    exits_with 137 -- sh -c 'kill -KILL $PPID; sleep 0.1; "$0" --gtest_filter="Send.*:Events.*"' \
        "$build/test/verbs/conformance" | grep PASSED
    diff <(echo "$before") <(ls -A . /dev/shm)
}
check "a killed ibnem-sim blocks nobody and leaves no file" outlives_the_launcher

# Both ends run under the outer fabric unless the client is given one of its own.
datagram_exchange() {
    sim -- bash -c '
        port=$((20000 + $$ % 10000))
        timeout 20 ibv_ud_pingpong -n 1 -p $port >/dev/null &
        until [[ $(ss -Htl "sport = :$port") ]]; do kill -0 $! && sleep 0.05 || exit; done
        IBNEM_SIM_HOST=1 "$@" timeout 2 stdbuf -oL ibv_ud_pingpong -n 1 -p $port 127.0.0.1
        status=$?
        kill $! 2>/dev/null
        wait
        exit $status' - "$@"
}

fabrics_do_not_meet() {
    local status=0
    datagram_exchange env
    datagram_exchange "$scratch/bin/ibnem-sim" -- >exchange || status=$?
    grep 'remote address' exchange
    ((status == 124))
}
check "two fabrics at once do not meet" fabrics_do_not_meet

as_nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)

keeps_other_users_out() {
    refute sim -- "${as_nobody[@]}" ibv_devinfo 2>message
    grep 'cannot open the fabric.*Permission denied' message
}
if ((EUID == 0)); then
    check "another user cannot open a fabric" keeps_other_users_out
else
    skip "another user cannot open a fabric: only root can change user"
fi

check "the adapter replaces every verb of the installed libibverbs" \
    covers_every_verb "$(pkg-config --variable=libdir libibverbs)/libibverbs.so"

needs_no_cxx_runtime() { refute grep -F 'stdc++' <(readelf --dynamic "$library"); }
check "the adapter needs no C++ runtime" needs_no_cxx_runtime
