#!/usr/bin/env bash
# Installs the last commit as users do, outside the checkout, and trains with the result.
# Arguments choose from these checks; without any, all of them run:
#   git       cargo install from the repository
#   crates    cargo install from the archives that cargo package makes
#   library   the README's example, in a new crate that depends only on those archives
# They share a target folder. Name one in CARGO_TARGET_DIR to keep it for the next time.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
commit=$(git -C "$repository" rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$scratch/target}

train_the_demo() {
  "$1/bin/flashover" fit --epochs 1 --seed 0 --out "$1/run" --json |
    python3 -c 'import json, sys; top1 = json.load(sys.stdin)["best_top1"]; print(top1); assert top1 > 70'
}

# Unpacks the archives into `registry`, where cargo then finds them in place of published ones.
unpack_crates() {
  [ ! -d registry ] || return 0
  git clone --quiet "$repository" clone
  (cd clone && git checkout --quiet "$commit" &&
    cargo package --quiet --workspace --locked --no-verify --target-dir "$scratch/packaged")
  rm -rf clone
  mkdir -p registry/.cargo
  echo '[patch.crates-io]' > registry/.cargo/config.toml
  local archive folder
  for archive in packaged/package/*.crate; do
    [ "$(wc -c < "$archive")" -lt 10000000 ] || { echo "$archive is too large to publish"; exit 1; }
    tar -xzmf "$archive" -C registry
    folder=$(basename "$archive" .crate)
    echo "${folder%-[0-9]*}.path = '$folder'" >> registry/.cargo/config.toml
  done
}

check_git() {
  cargo install --locked --git "file://$repository" --rev "$commit" --root from-git flashover
  train_the_demo from-git
}

check_crates() {
  unpack_crates
  # This points the lock file at the unpacked crates, and keeps the versions of all others.
  (cd registry/flashover-[0-9]* && cargo update --quiet --workspace &&
    cargo install --locked --path . --root "$scratch/from-crates")
  train_the_demo from-crates
}

check_library() {
  unpack_crates
  local flashover=("$scratch"/registry/flashover-[0-9]*)
  cargo new --quiet --vcs none registry/example
  cd registry/example
  echo "flashover = '${flashover[0]##*/flashover-}'" >> Cargo.toml
  # The same versions as above, so that they are not built again.
  cp "${flashover[0]}/Cargo.lock" .
  # shellcheck disable=SC2016
  sed -n '/^```rust/,/^```$/{/^```/!p;}' "${flashover[0]}/README.md" > src/main.rs
  cargo run --release
  test -f runs/version_0/checkpoints/last.safetensors
  cd "$scratch"
}

[ $# -gt 0 ] || set -- git crates library
for check in "$@"; do
  printf '\n== %s (%d s in)\n' "$check" "$SECONDS"
  "check_$check"
done
printf '\n== passed (%d s)\n' "$SECONDS"
