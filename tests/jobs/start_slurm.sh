#!/usr/bin/env bash
# Start a one-node SLURM for `pytest -m slurm`, with all its files in one new directory.
# It needs root, and Debian's slurm-wlm and munge.
#
#   eval "$(tests/jobs/start_slurm.sh)"    # sets SLURM_CONF
#   scontrol shutdown                      # stops SLURM
#   kill "$(cat "${SLURM_CONF%/*}/munge.pid")"
set -euo pipefail
directory=$(mktemp -d)
chmod 755 "$directory"
host=$(hostname -s)
export SLURM_CONF=$directory/slurm.conf

mungekey --create --keyfile "$directory/munge.key"
munged --force --key-file "$directory/munge.key" --socket "$directory/munge.socket" \
    --pid-file "$directory/munge.pid" --log-file "$directory/munge.log" --seed-file "$directory/munge.seed" >&2

cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$directory/munge.socket,cred_expire=5
StateSaveLocation=$directory/state
SlurmdSpoolDir=$directory/spool
SlurmctldPidFile=$directory/slurmctld.pid
SlurmdPidFile=$directory/slurmd.pid
SlurmctldLogFile=$directory/slurmctld.log
SlurmdLogFile=$directory/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=1
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=16384
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF
mkdir "$directory/state" "$directory/spool"
slurmctld >&2
slurmd >&2

for _ in $(seq 30); do
    if sinfo --noheader --format=%T 2>/dev/null | grep -qx idle; then
        echo "export SLURM_CONF=$SLURM_CONF"
        exit
    fi
    sleep 1
done
echo "SLURM did not start. Its logs are in $directory." >&2
exit 1
