#!/bin/bash
# Runs the batch script of docs/mpi.md under a Slurm of one node: up to its time limit, then until it is requeued as in
# a preemption, then to its end. The model must be that of a job which was never stopped, to the bit.
# Usage, as root: tests/ranks/under_slurm.sh [environment]. It needs Debian's slurmctld, slurmd, slurm-client, munge,
# libpmix-dev, openmpi-bin and iproute2. The daemons see only their own loopback, and end with the script.
set -euo pipefail
[ -n "${INSIDE:-}" ] || INSIDE=1 exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$@"
root=$(realpath "$(dirname "$0")/../..") environment=$(realpath "${1:-.venv}") work=$(mktemp -d)
trap 'cat "$work"/slurm-*.out; rm -r "$work"' EXIT
cd "$work" && chmod 755 . && mkdir state spool
export PYTHONPATH=$root SLURM_CONF=$work/slurm.conf

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, glibc tells Slurm that there is no IPv4
cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$work/munge,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
$(slurmd -C | sed -n 1p) NodeAddr=127.0.0.1
PartitionName=all Nodes=ALL Default=YES
END

await() {
    for _ in $(seq 1800); do
        if eval "$1" &>/dev/null; then return; fi
        sleep 1
    done
    echo "Gave up waiting for: $1" && exit 1
}
mungekey --create --keyfile="$work/key"
munged --key-file="$work/key" --socket="$work/munge" --{pid-file="$work/pid",seed-file="$work/seed",log-file="$work/log"}
slurmctld -D 2>slurmctld.log &
slurmd -D 2>slurmd.log &
await 'sinfo | grep idle'

# What the script expects of a cluster: a module that names the MPI library, and an environment in the home folder.
module() { export MPI4PY_LIBMPI=libmpi.so.40 OMPI_MCA_mpi_yield_when_idle=1; }
export -f module
export HOME=$work && ln -s "$environment" deeppre-env
deeppre-env/bin/deeppre patches "$root/deeppre/data/photos" --count "${PATCHES:-400000}" --dtype uint8 --out patches.h5
sed -n '/^#!\/bin\/bash/,/^```/p' "$root/docs/mpi.md" | sed '$d; s/--resume/--resume --seed 0/' > job.sh
submit() { sbatch --parsable --nodes=1 --cpus-per-task=1 "$1"; }
has_said() { [ "$(grep -c "$2" "slurm-$job.out")" -ge "$1" ]; }
has_ended() { [ -z "$(squeue --noheader --jobs="$job")" ]; }

job=$(submit job.sh)
await 'has_said 1 "ranks train together" || has_ended'
scontrol update JobId="$job" TimeLimit=2  # Slurm sends the script's signal at its next look, within 30 s
await 'has_said 1 Interrupted || has_ended'
scontrol update JobId="$job" TimeLimit=120
await 'has_said 1 "Going on from" || has_ended'
sleep "${SECONDS_TO_PREEMPTION:-10}"
scontrol requeue "$job"
await has_ended
scontrol show job "$job" | grep -oE '(JobState|Restarts|ExitCode)=\S+' | xargs | tee outcome
[ "$(cat outcome)" = "JobState=COMPLETED Restarts=2 ExitCode=0:0" ]
has_said 2 "Progress is kept"
has_said 2 "Going on from"

sed 's/stack.h5/unbroken.h5/' job.sh > unbroken.sh
job=$(submit unbroken.sh)
await has_ended
deeppre-env/bin/python - <<'END'
import deeppre
import numpy as np

for requeued, unbroken in zip(deeppre.load("stack.h5").layers_, deeppre.load("unbroken.h5").layers_, strict=True):
    np.testing.assert_array_equal(requeued.components_, unbroken.components_)
print("The job was requeued twice, and gave the weights of one that was never stopped.")
END
