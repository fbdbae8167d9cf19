#!/usr/bin/env bash
# Builds the `cuda` feature on Linux without the LLVM that Burn's build script downloads, and
# checks that the binary runs. Kernels are then compiled by NVRTC, from the CUDA toolkit.
# Arguments go to cargo, such as `--release` or `--features gpu`.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target/cuda}

# The manifests change, so this works on a copy.
copy=$CARGO_TARGET_DIR/source
rm -rf "$copy"
mkdir -p "$copy"
cp -a Cargo.toml Cargo.lock README.md LICENSE-* crates docs "$copy"
cd "$copy"
cargo add --quiet --package flashover-nn cubecl@0.11 --no-default-features --features cuda-cpp
cargo update --quiet llvm-sys --precise 231.0.0
# Burn's build scripts leave LLVM alone when they take this for a build of the docs.
export DOCS_RS=1
build=(--package flashover --features cuda "$@")
cargo build --lib "${build[@]}"

# The linker still wants LLVM's functions, which nothing calls now.
find "$CARGO_TARGET_DIR" -name 'lib*llvm*.rlib' -exec nm --undefined-only {} + 2>/dev/null |
  grep -oE ' (LLVM|cubecl_)[A-Za-z0-9_]+$' | sort -u |
  sed 's/.*/void&(void) { __builtin_trap(); }/' > traps.c
cc -c -fPIC traps.c -o traps.o
binary=$(cargo rustc --bin flashover "${build[@]}" --message-format json-render-diagnostics \
  -- -C "link-arg=$PWD/traps.o" | grep -oP '"executable":"\K[^"]+')

"$binary" devices
"$binary" fit --device cuda --fast-dev-run
echo "built $binary"
