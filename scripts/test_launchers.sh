#!/usr/bin/env bash
# Trains two ranks under each launcher, and checks that all give the same weights, bit for bit.
# Arguments choose among: mpirun torchrun namespaces srun sbatch.
#
# It needs root, torchrun, and Debian's openmpi-bin, slurm-wlm and iproute2. FLASHOVER_BIN names a
# binary with the features gloo and mpi. It all runs in a network namespace of its own, so its
# SLURM, which checks no credentials, cannot be reached from outside.
set -euo pipefail
[ "${1:-}" = --inside ] || exec unshare --net -- "$0" --inside "$@"
shift
guide=$(realpath "$(dirname "$0")/../docs/clusters.md")
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
mkdir "$scratch/bin"
ln -s "$(realpath "$FLASHOVER_BIN")" "$scratch/bin/flashover"
export PATH=$scratch/bin:$PATH
cd "$scratch"

ip link set lo up
ip link add near type veth peer name far
ip address add 10.0.0.1/24 dev near
ip link set near up

training=(--seed 1 --threads 1 --batch-size 16 --epochs 1 --sync-batchnorm --dist-timeout 300
  --limit-train-batches 40 --limit-val-batches 2 --print-freq 1)

# Waits up to five minutes for a command to succeed.
await() {
  local deadline=$((SECONDS + 300))
  until "$@" 2>/dev/null; do
    [ $SECONDS -lt $deadline ] || { echo "gave up waiting for: $*"; tail ./*.log; exit 1; }
    sleep 0.1
  done
}

# A digest of a run's tensors, which follow the header and its length.
weights() {
  flashover export "$1/checkpoints/last.safetensors" -o "$1/export.safetensors" >/dev/null 2>&1
  tail -c +$((9 + $(od -An -tu8 -N8 "$1/export.safetensors"))) "$1/export.safetensors" | sha256sum
}

compare() {
  local found
  found=$(weights "$1")
  [ "$found" = "$expected" ] || { echo "$1: the weights differ"; exit 1; }
  echo "$1: the same weights ($SECONDS s in)"
}

# train RUN LAUNCHER...: extra options come from $options.
train() {
  local run=$1
  shift
  # shellcheck disable=SC2086
  "$@" flashover fit "${training[@]}" ${options:-} --out "$run" >>"$run.log" 2>&1 ||
    { cat "$run.log"; exit 1; }
}

check() {
  train "$@"
  compare "$1"
}

test_mpirun() {
  local mpirun=(mpirun --allow-run-as-root --oversubscribe -n 2)
  check mpirun-mpi "${mpirun[@]}"
  options="--dist-backend gloo" check mpirun-gloo "${mpirun[@]}"
}

test_torchrun() {
  check torchrun torchrun --no-python --nproc-per-node 2
}

in_other_namespace() { [ "$(readlink "/proc/$1/ns/net")" != "$(readlink /proc/$$/ns/net)" ]; }

# pair RUN RANK_0_PREFIX RANK_1_PREFIX
pair() {
  local common=${options:-}
  # shellcheck disable=SC2086
  options="$common --world-size 2 --rank 1" train "$1" $3 &
  # shellcheck disable=SC2086
  options="$common --world-size 2 --rank 0" train "$1" $2
  wait $!
  compare "$1"
}

test_namespaces() {
  unshare --net sleep infinity &
  await in_other_namespace $!
  local there="nsenter --net=/proc/$!/ns/net"
  ip link set far netns $!
  $there ip address add 10.0.0.2/24 dev far
  $there ip link set far up
  $there ip link set lo up
  options="--dist-url tcp://10.0.0.1:4000" pair namespaces-tcp env "$there"
  options="--dist-url file://$scratch/meeting" pair namespaces-file \
    "env GLOO_SOCKET_IFNAME=near" "$there"
}

node_is_idle() { [ "$(sinfo --noheader --format %t)" = idle ]; }

start_slurm() {
  [ "${SLURM_CONF:-}" != "$scratch/slurm.conf" ] || return 0
  export SLURM_CONF=$scratch/slurm.conf
  mkdir state spool
  cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
$(slurmd -C | head -1) NodeAddr=127.0.0.1
PartitionName=all Nodes=ALL Default=YES
END
  echo CgroupPlugin=cgroup/v1 >cgroup.conf
  slurmctld -D >slurmctld.log 2>&1 &
  slurmd -D >slurmd.log 2>&1 &
  await node_is_idle
}

test_srun() {
  start_slurm
  check srun-gloo srun --ntasks 2
  options="--dist-backend mpi" check srun-mpi srun --ntasks 2 --mpi pmix
  check srun-torchrun srun --ntasks 1 --cpus-per-task 2 torchrun --no-python --nproc-per-node 2
}

job_says() { scontrol show job "$1" | grep -q "$2"; }

test_sbatch() {
  start_slurm
  # Not started by srun, it is alone, and does not wait for the job's second task.
  sbatch --quiet --wait --ntasks 2 --output alone.log --wrap \
    "flashover fit --fast-dev-run --dist-timeout 5" || { cat alone.log; exit 1; }
  echo "sbatch: a plain command runs alone"

  sed -n '/^#!\/bin\/bash$/,/^```$/p' "$guide" | sed '$d' >train.sbatch
  local job
  job=$(sbatch --parsable --nodes 1 --ntasks-per-node 2 --cpus-per-task 1 --output sbatch.log \
    train.sbatch "${training[@]}")
  await grep -q loss sbatch.log
  # As SLURM does shortly before the time limit.
  scancel --signal USR1 "$job"
  await job_says "$job" Restarts=1
  await job_says "$job" JobState=COMPLETED
  compare "runs/$job"
}

options="--world-size 2" train local env
expected=$(weights local)
for launcher in ${*:-mpirun torchrun namespaces srun sbatch}; do
  "test_$launcher"
done
