#!/usr/bin/env bash
# Runs the kernels' tests under AddressSanitizer, on Linux for x86-64.
# Needs the sanitizer's runtime, which rustup's toolchains bring. llvm-symbolizer names the frames.
set -euo pipefail
cd "$(dirname "$0")/.."

# Sanitizers are an unstable option, which this unlocks on a stable compiler.
export RUSTC_BOOTSTRAP=1
export RUSTFLAGS=-Zsanitizer=address
# Scratch space is otherwise padded and reused, which would hide an overrun.
export FLASHOVER_EXACT_SCRATCH=1
# Naming the target keeps the sanitizer out of build scripts and procedural macros.
cargo test --release --locked -p flashover-kernels --lib \
  --target x86_64-unknown-linux-gnu --target-dir "${CARGO_TARGET_DIR:-target}/asan" "$@"
