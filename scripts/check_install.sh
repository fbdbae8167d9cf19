#!/usr/bin/env bash
# Installs the last commit as users do, outside the checkout, and trains with the result.
# Arguments choose from these checks; without any, all of them run:
#   git       cargo install from the repository
#   crates    cargo install from the archives that cargo package makes
#   library   the README's example, in a new crate that depends only on those archives
#   wheel     a built wheel, in a new virtual environment, where the tutorial then runs
#   pip       pip install of a clone, with the extra cuda
#   pip_git   pip install from the repository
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

clone() {
  [ ! -d clone ] || return 0
  git clone --quiet "$repository" clone
  git -C clone checkout --quiet "$commit"
}

# Unpacks the archives into `registry`, where cargo then finds them in place of published ones.
unpack_crates() {
  [ ! -d registry ] || return 0
  clone
  (cd clone && cargo package --quiet --workspace --exclude flashover-python --locked --no-verify \
    --target-dir "$scratch/packaged")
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

# pip_install FOLDER REQUIREMENT tries the command and the module in a new virtual environment.
pip_install() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --no-cache-dir "$2"
  train_the_demo "$1"
  "$1/bin/python" -c '
import sys, flashover, numpy
model = flashover.load(sys.argv[1])
assert model.predict(numpy.zeros((28, 28), "uint8")).shape == (1, 10)
assert model.validate()["top1"] > 70' "$1/run"
}

check_wheel() {
  clone
  python3 -m venv maturin
  maturin/bin/pip install --quiet maturin
  (cd clone && ../maturin/bin/maturin build --release --out ../wheels)
  pip_install from-wheel wheels/*-abi3-*.whl
  [ "$(from-wheel/bin/pip freeze | grep -o '^\w*' | xargs)" = "flashover numpy" ]
  from-wheel/bin/pip install --quiet pillow nbclient ipykernel
  cp clone/docs/tutorial.ipynb from-wheel
  from-wheel/bin/jupyter-execute from-wheel/tutorial.ipynb
  test -s from-wheel/model.onnx
}

check_pip() {
  clone
  pip_install from-pip './clone[cuda]'
  # The environment is not activated, so only the module can lead the engine to its libraries.
  from-pip/bin/python -c '
import sys, flashover
flashover._native.load_cuda_libraries()
assert f"{sys.prefix}/lib" in next(it for it in open("/proc/self/maps") if "libcudnn" in it)'
  rm -r from-pip
}

check_pip_git() { pip_install from-pip-git "git+file://$repository@$commit"; }

[ $# -gt 0 ] || set -- git crates library wheel pip pip_git
for check in "$@"; do
  printf '\n== %s (%d s in)\n' "$check" "$SECONDS"
  "check_$check"
done
printf '\n== passed (%d s)\n' "$SECONDS"
