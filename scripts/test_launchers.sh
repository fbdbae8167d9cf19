#!/usr/bin/env bash
# Trains two ranks under each launcher, and checks that all give the same weights, bit for bit.
# Arguments choose among: mpirun mpich torchrun namespaces srun shell sbatch.
#
# It needs root, torchrun, and Debian's openmpi-bin, mpich, slurm-wlm and iproute2. FLASHOVER_BIN
# names a binary with the features gloo and mpi, built with Open MPI. It all runs in a network
# namespace of its own, so its SLURM, which checks no credentials, cannot be reached from outside.
set -euo pipefail
[ "${1:-}" = --inside ] || exec unshare --net -- "$0" --inside "$@"
shift
guide=$(realpath "$(dirname "$0")/../docs/clusters.md")
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
mkdir "$scratch/bin"
ln -s "$(realpath "$FLASHOVER_BIN")" "$scratch/bin/flashover"
export PATH=$scratch/bin:$PATH OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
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

# check_engines RUN LAUNCHER...: over Gloo, and over the TCP engine that a default build has.
check_engines() {
  local name=$1 backend
  shift
  for backend in gloo nccl; do
    options="--dist-backend $backend" check "$name-$backend" "$@"
  done
}

# stop RUN SIGNAL STATUS LAUNCHER...: signals the launcher during training, and resumes the save.
stop() {
  local run=$1 signal=$2 expected_status=$3 status=0
  shift 3
  # shellcheck disable=SC2086
  "$@" flashover fit "${training[@]}" ${options:-} --out "$run" >"$run.log" 2>&1 &
  await grep -q loss "$run.log"
  kill "-$signal" $!
  wait $! || status=$?
  [ $status = "$expected_status" ] || { cat "$run.log"; echo "$run: status $status"; exit 1; }
  options="${options:-} --resume $run/checkpoints/last.safetensors" check "$run" "$@"
}

test_mpirun() {
  local mpirun=(mpirun --oversubscribe -n 2)
  check mpirun-mpi "${mpirun[@]}"
  check_engines mpirun "${mpirun[@]}"
  stop mpirun-usr1 USR1 138 "${mpirun[@]}"
}

test_mpich() {
  check mpich mpiexec.mpich -n 2
  options="--dist-backend nccl" check mpich-nccl mpiexec.mpich -n 2
  stop mpich-term TERM 143 mpiexec.mpich -n 2
}

test_torchrun() {
  check_engines torchrun torchrun --no-python --nproc-per-node 2
  stop torchrun-term TERM 1 torchrun --no-python --nproc-per-node 2
  options="--dist-backend nccl" stop torchrun-nccl-term TERM 1 \
    torchrun --no-python --nproc-per-node 2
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
  local backend
  for backend in gloo nccl; do
    options="--dist-backend $backend --dist-url tcp://10.0.0.1:4000" \
      pair "namespaces-tcp-$backend" env "$there"
    options="--dist-backend $backend --dist-url file://$scratch/meeting" \
      pair "namespaces-file-$backend" "env GLOO_SOCKET_IFNAME=near" "$there"
  done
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
  check_engines srun srun --ntasks 2
  options="--dist-backend mpi" check srun-mpi srun --ntasks 2 --mpi pmix
  check srun-pmi2 srun --ntasks 2 --mpi pmi2
  check srun-torchrun srun --ntasks 1 --cpus-per-task 2 torchrun --no-python --nproc-per-node 2
}

# Runs a command as if it were typed into the shell of `srun --pty`, which is its first task.
in_shell() {
  printf '[ "$SLURM_PROCID" != 0 ] || %s\nexit $?\n' "${*@Q}" >typed.sh
  # The terminal's input must stay open.
  [ -p keyboard ] || mkfifo keyboard
  script --quiet --return --command "srun --ntasks 2 --pty bash typed.sh" /dev/null <>keyboard
}

test_shell() {
  start_slurm
  local alone="flashover fit --fast-dev-run --dist-timeout 5"
  check shell-srun in_shell srun --overlap --ntasks 2
  # shellcheck disable=SC2086
  in_shell $alone >shell.log || { cat shell.log; exit 1; }
  in_shell sbatch --quiet --ntasks 2 --output submitted.log --wrap "$alone; echo status \$?"
  await grep -q ^status submitted.log
  grep -q '^status 0' submitted.log || { cat submitted.log; exit 1; }
  echo "shell: a plain command runs alone, typed or submitted"
}

# The guide's Nth batch script.
batch_script() { awk -v n="$1" '/^```/ { on = 0 } /^#!/ { on = ++seen == n } on' "$guide"; }

# requeue NAME SCANCEL_OPTION SBATCH_OPTIONS...: submits NAME.sbatch, and has it requeue itself.
requeue() {
  local name=$1 whom=$2 job
  shift 2
  job=$(sbatch --parsable --nodes 1 "$@" --output "$name.log" "$name.sbatch" "${training[@]}")
  await grep -q loss "$name.log"
  # As SLURM does shortly before the time limit.
  # shellcheck disable=SC2086
  scancel $whom --signal USR1 "$job"
  await job_says "$job" Restarts=1
  [ -f "runs/$job/checkpoints/last.safetensors" ] || { cat "$name.log"; exit 1; }
  await job_says "$job" JobState=COMPLETED
  compare "runs/$job"
}

job_says() { scontrol show job "$1" | grep -q "$2"; }

test_sbatch() {
  start_slurm
  # Not started by srun, it is alone, and does not wait for the job's second task.
  sbatch --quiet --wait --ntasks 2 --output alone.log --wrap \
    "flashover fit --fast-dev-run --dist-timeout 5" || { cat alone.log; exit 1; }
  echo "sbatch: a plain command runs alone"

  batch_script 1 >srun.sbatch
  requeue srun "" --ntasks-per-node 2 --cpus-per-task 1
  batch_script 2 >mpirun.sbatch
  requeue mpirun --batch --ntasks-per-node 2
  local torchrun
  torchrun="$(grep '^srun torchrun' "$guide") --nproc-per-node 2"
  batch_script 2 | sed "s/^mpirun/$torchrun/" >torchrun.sbatch
  requeue torchrun --batch --ntasks-per-node 1 --cpus-per-task 2
}

options="--world-size 2" train local env
expected=$(weights local)
options="--world-size 2 --dist-backend nccl" check local-nccl env
for launcher in ${*:-mpirun mpich torchrun namespaces srun shell sbatch}; do
  "test_$launcher"
done
