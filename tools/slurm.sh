#!/usr/bin/env bash
# Starts or stops a private Slurm on 127.0.0.1, to try the recipes' Slurm back end.
# Usage: bash tools/slurm.sh start|stop FOLDER; in between, export SLURM_CONF=FOLDER/slurm.conf
# It needs Debian's slurmctld, slurmd, slurm-client and munge, and touches nothing outside FOLDER.
set -euo pipefail

fail() {
    echo "error: $1" >&2
    exit 1
}

[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || fail "usage: bash tools/slurm.sh start|stop FOLDER"
folder=$(realpath -m -- "$2")
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

stop() {
    local daemon pid
    for daemon in slurmd slurmctld munged; do
        pid=$(cat "$folder/$daemon.pid" 2>/dev/null) || continue
        # A number left by an earlier boot may be someone else's by now.
        if grep -qaF "$folder/" "/proc/$pid/cmdline" 2>/dev/null; then
            [ "$daemon" != slurmd ] || timeout 10 scancel --user "$(id -un)" || true
            kill "$pid"
            for _ in {1..100}; do
                grep -qa . "/proc/$pid/cmdline" 2>/dev/null || break
                sleep 0.1
            done
        fi
        rm -f "$folder/$daemon.pid"
    done
}

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

start() {
    for program in munged slurmctld slurmd srun; do
        command -v "$program" >/dev/null ||
            fail "$program is missing; apt-get install slurmctld slurmd slurm-client munge"
    done
    [ ! -e "$folder/slurmctld.pid" ] || fail "a Slurm runs in $folder already; stop it first"
    # The daemons listen on the address of this name.
    [[ $(getent ahostsv4 "$(hostname)") == 127.* ]] || fail "$(hostname) is not a loopback address"
    mkdir -p "$folder"/{state,spool}
    # The node claims more cores than it may have, so that a test's jobs run side by side.
    cat >"$SLURM_CONF" <<CONF
ClusterName=slt
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$folder/jobs.txt
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 Port=$(free_port) CPUs=4
PartitionName=test Nodes=ALL Default=YES
CONF
    (umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
    trap stop EXIT
    # --force, since munged wants all folders above its own to be closed to others.
    munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
        --pid-file "$folder/munged.pid" --log-file "$folder/munged.log" --seed-file "$folder/munge.seed"
    slurmctld -c -f "$SLURM_CONF"
    slurmd -N localhost -f "$SLURM_CONF"
    timeout 60 srun --quiet true || fail "Slurm runs no job; see the logs in $folder"
    trap - EXIT
    echo "export SLURM_CONF=$SLURM_CONF"
}

"$1"
