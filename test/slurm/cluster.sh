# shellcheck shell=bash
# A Slurm of two nodes for this process's network namespace, with all its files in $scratch.
# shellcheck disable=SC2154  # $scratch

export SLURM_CONF=$scratch/slurm.conf

# Nothing outside the namespace can reach the daemons, so they need no authentication.
write_configuration() {
    mkdir -p "$scratch"/{state,node1,node2}
    cat >"$SLURM_CONF" <<END
ClusterName=ibnem
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
KillWait=2
StateSaveLocation=$scratch/state
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/%n.pid
SlurmdSpoolDir=$scratch/%n
NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=4
NodeName=node2 NodeAddr=127.0.0.1 Port=17002 CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
}

# await SECONDS COMMAND...
await() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || { echo "still not true after $1 s: ${*:2}" && return 1; }
        sleep 0.2
    done
}

cluster_is_idle() { [[ $(sinfo --noheader --format '%D %T' 2>&1) == "2 idle" ]]; }

# The daemons end with the process namespace.
start_cluster() {
    ip link set lo up
    # With 127.0.0.1 alone, getaddrinfo takes IPv4 for unconfigured.
    ip address add 192.0.2.1/32 dev lo
    write_configuration
    slurmctld -D >"$scratch/slurmctld.log" 2>&1 &
    slurmd -D -N node1 >"$scratch/node1.log" 2>&1 &
    slurmd -D -N node2 >"$scratch/node2.log" 2>&1 &
    await 60 cluster_is_idle || { tail "$scratch"/*.log && false; }
}
