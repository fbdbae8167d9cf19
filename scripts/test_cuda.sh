#!/usr/bin/env bash
# Runs the tests of flashover-cuda that need NVIDIA's libraries, with the oldest cuDNN that we
# support and with the newest. It needs Linux and pip, but no card. Without a driver it installs
# the driver's stub with micromamba. Arguments go to cargo.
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
install "cu$major-cudnn-9.19" "nvidia-cudnn-cu$major==9.19.*"
install "cu$major-cudnn-newest" "nvidia-cudnn-cu$major==9.*"

for cudnn in 9.19 newest; do
  echo "== CUDA $major, cuDNN $cudnn"
  folders=("$folder/cu$major-cudnn-$cudnn"/nvidia/*/lib "$folder/cu$major"/nvidia/*/lib)
  FLASHOVER_CUDA_PATH=$(IFS=: && echo "${folders[*]}")
  export FLASHOVER_CUDA_PATH

  cargo test -p flashover-cuda "$@" -- --include-ignored
done
