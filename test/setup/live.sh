# shellcheck shell=bash disable=SC2154  # run sets the variables
# ibnem-info --live. Other jobs may be running on this machine, so ours has an id of its own.

# while_running RANKS SCENARIO CHECK...
while_running() {
    job_id=live-$BASHPID
    rm -rf "$FLAGS" && mkdir "$FLAGS"
    SLURM_JOB_ID=$job_id timeout -k 5 100 "$prefix/bin/ibnem-sim" --name-hosts node -- \
        "$prefix/bin/mpiexec" "${LOCAL_JOB[@]}" -n "$1" "$programs/watched" "$2" &
    launcher=$!
    trap 'kill $launcher; wait' EXIT
    "${@:3}"
}

# comes_to FILTER: of the job's ranks, in some report within a minute.
comes_to() {
    local until=$((SECONDS + 60))
    while "$prefix/bin/ibnem-info" --live --json >"$scratch/live"; do
        jq "[.ranks[] | select(.job == \"$job_id\")]" "$scratch/live" >"$scratch/output"
        ! jq --exit-status "$1" "$scratch/output" >/dev/null || return 0
        ((SECONDS < until)) || break
    done
    jq --compact-output '.[] | del(.counters, .ports)' "$scratch/output" && false
}

shows_the_deadlock() {
    comes_to 'length == 6 and (.[:5] | all(.state == "in MPI" and .pending[0].seconds >= 2))
        and .[5].state == "computing" and any(.[5].streams[]; .peer == 3 and .undelivered > 0)'
    holds 'map(.pending | map(select(.context == 0 or .kind != "unexpected")
            | [.kind, .peer, .tag, .bytes])) | del(.[2]) == [
        [["receive", 1, 20, 100], ["unexpected", 1, 11, 4]],
        [["receive", 0, 21, 100], ["unexpected", 0, 10, 4]],
        [["send", 5, 33, 1048576]], [["probe", null, 44, 0]], []]'
    holds '.[2].pending[0].kind == "collective receive"
        and any(.[0].streams[]; .peer == 1 and .host == "node1" and .state == "up" and .credits > 0)'
    jq --exit-status '.silent != []' "$scratch/live"
    "$prefix/bin/mpiexec" "${LOCAL_JOB[@]}" -n 2 "$prefix/bin/ibnem-info" --live >"$scratch/output"
    said_once "rank 0 of 7 on node0, job $job_id"
    said "waits: receive from rank 1, tag 20, 100 B" "unexpected message from rank 0, tag 10" \
        "does not answer. It may be stopped."
}

shows_rates() {
    comes_to 'length == 2 and all(.packets_sent_per_second > 0
        and any(.ports[]; .bytes_sent_per_second > 0))'
    timeout 60 "$prefix/bin/ibnem-info" --live --json --refresh 1 | head -n 2 >"$scratch/output"
    jq --slurp --exit-status "map(.ranks[] | select(.job == \"$job_id\" and .rank == 0)
        | .counters.packets_sent) | .[1] > .[0]" "$scratch/output"
}

# Prints how many bytes the rank with that process id sends to a caller who knows its socket.
call_rank() {
    "${@:2}" /usr/bin/python3 -c 'import socket, sys
call = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
call.connect("\0" + sys.argv[1])
print(len(call.recv(1 << 20)))' "$(ss -Hxlp | sed -n "s/.* @\(ibnem-live[^ ]*\) .*pid=$1,.*/\1/p")"
}

keeps_others_out() {
    local pid stranger=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    comes_to 'length == 2'
    pid=$(jq '.[0].pid' "$scratch/output")
    ss -Htulp | sed '/"mpiexec"/d' >"$scratch/ports" # ranks inherit the launcher's own
    refute grep "pid=$pid," "$scratch/ports"
    ((EUID == 0)) || return 0 # only root can be another user
    chmod 755 "$scratch"
    cp "$prefix/bin/ibnem-info" "$scratch/"
    "${stranger[@]}" "$scratch/ibnem-info" --live | grep "^No rank of yours"
    [[ $(call_rank "$pid") -gt 100 && $(call_rank "$pid" "${stranger[@]}") == 0 ]]
}

check "--live shows what each rank of a deadlocked job waits for" \
    while_running 7 deadlock shows_the_deadlock
check "--live shows rates, and refreshes" while_running 2 endless shows_rates
check "--live opens no port, and shows nothing to another user" \
    while_running 2 endless keeps_others_out
