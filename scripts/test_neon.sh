#!/usr/bin/env bash
# Runs the kernels' tests as 64-bit Arm code on another kind of machine, under emulation.
# Needs a Rust toolchain with the target below, and Debian's qemu-user and gcc-aarch64-linux-gnu.
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
cargo test --release --locked -p flashover-kernels --lib \
  --target aarch64-unknown-linux-gnu --target-dir target/neon "$@"
