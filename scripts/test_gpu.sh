#!/usr/bin/env bash
# Runs the tests that need a GPU, on the adapter that FLASHOVER_TEST_DEVICE names. Without that it
# installs Mesa's lavapipe with micromamba, and runs them on it. Arguments go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}
export FLASHOVER_CACHE=${FLASHOVER_CACHE:-$target/cache}

if [ -z "${FLASHOVER_TEST_DEVICE:-}" ]; then
  # Debian 12's lavapipe crashes now and then as it reads Burn's SPIR-V.
  [ -d "$target/lavapipe" ] ||
    micromamba create -q -y -p "$target/lavapipe" -c conda-forge 'mesa-lavapipe>=26.2'
  VK_ICD_FILENAMES=$(echo "$target"/lavapipe/share/vulkan/icd.d/*.json)
  export VK_ICD_FILENAMES
fi
cargo test -p flashover-nn -p flashover --features gpu --lib --test it "$@" -- gpu:: check:: --test-threads 1
