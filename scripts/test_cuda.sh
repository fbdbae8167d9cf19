#!/usr/bin/env bash
# Shows all that can be shown of the CUDA executor. It needs Linux and pip. Arguments go to cargo.
#
# With a card it runs the real thing, for under ten minutes after the build: the check against the
# CPU, the demo and a benchmark. Without one it installs the driver's stub with micromamba, has the
# oldest cuDNN that we support and the newest plan every family, and runs them on the host.
#
# The libraries take 3 GB in FLASHOVER_CUDA_TEST_DIR. Delete that folder to get newer ones.
# FLASHOVER_CUDA_TEST_MAJOR chooses CUDA 12 or 13.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(realpath -m "${FLASHOVER_CUDA_TEST_DIR:-target/cuda}")

# Installs wheels into a folder that gets its name only when it is whole.
install() {
  local into=$folder/$1
  shift
  [ -d "$into" ] && return
  rm -rf "$into.part"
  python3 -m pip install --quiet --no-deps --target "$into.part" "$@"
  mv "$into.part" "$into"
}

# CUDA 13 needs a driver of release 580 or later.
major=13
if driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null); then
  [ "${driver%%.*}" -ge 580 ] || major=12
else
  stub=$folder/stub
  if [ ! -e "$stub/libcuda.so.1" ]; then
    micromamba create -q -y -p "$folder/driver" -c conda-forge --no-deps cuda-driver-dev_linux-64
    mkdir -p "$stub"
    ln -sf "$folder"/driver/targets/*/lib/stubs/libcuda.so "$stub/libcuda.so.1"
  fi
  export LD_LIBRARY_PATH=$stub${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
major=${FLASHOVER_CUDA_TEST_MAJOR:-$major}

if [ "$major" = 12 ]; then
  install cu12 nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12 nvidia-nccl-cu12
else
  install cu13 'nvidia-cublas==13.*' 'nvidia-cuda-nvrtc==13.*' nvidia-nccl-cu13
fi

# Has Flashover load the cuDNN of this name, which is installed in that version.
use_cudnn() {
  echo "== CUDA $major, cuDNN $1"
  install "cu$major-cudnn-$1" "nvidia-cudnn-cu$major==$2"
  local folders=("$folder/cu$major-cudnn-$1"/nvidia/*/lib "$folder/cu$major"/nvidia/*/lib)
  FLASHOVER_CUDA_PATH=$(IFS=: && echo "${folders[*]}")
  export FLASHOVER_CUDA_PATH
}

if [ -z "${stub:-}" ]; then
  use_cudnn newest '9.*'
  exec python3 benches/peers/gpu.py --device cuda:0 --time resnet50
fi

# The whole workspace, so that this build is the one of the other tests.
tests=(cargo test --release --workspace "$@")
for cudnn in '9.19 9.19.*' 'newest 9.*'; do
  use_cudnn "${cudnn% *}" "${cudnn#* }"
  "${tests[@]}" --test libraries --test nvrtc --test plans -- --include-ignored
  "${tests[@]}" --test it -- --ignored --nocapture cuda::families::cudnn_
done

echo "== The host in the card's place"
"${tests[@]}" --lib --test it -- --include-ignored --skip cudnn_ --skip commands::program cuda:: check::
