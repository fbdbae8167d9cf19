#!/usr/bin/env bash
# Type-checks and lints the workspace, with its tests, for Windows and macOS. Nothing is linked.
# Needs a Rust toolchain with the targets below, and no C compiler for them.
set -euo pipefail
cd "$(dirname "$0")/.."

# AWS-LC's native library is named after the crate's version.
aws_lc=aws_lc_$(cargo pkgid --locked aws-lc-sys | sed 's/.*@//; s/\./_/g')

options=()
for target in x86_64-pc-windows-msvc aarch64-apple-darwin; do
  # Cargo skips a build script whose output is configured, and these three compile C or C++.
  options+=(
    --target "$target"
    --config "target.$target.mimalloc.rustc-link-lib=[]"
    --config "target.$target.kernels.rustc-link-lib=[]"
    --config "target.$target.$aws_lc.rustc-cfg=['universal', 'aws_lc_has_native_private_seed']"
    --config "target.$target.$aws_lc.include=''"
  )
done

# PyO3's stable ABI needs no interpreter of the target's.
PYO3_NO_PYTHON=1 CARGO_INCREMENTAL=0 cargo clippy --workspace --all-targets --locked --keep-going \
  --target-dir target/systems "${options[@]}" "$@" -- -D warnings
