#!/usr/bin/env bash
# Builds the binary for Windows with MinGW, and runs its commands under Wine.
# Needs Debian's wine, wine64, gcc-mingw-w64-x86-64 and nasm, and a Rust toolchain with either the
# target below or the component rust-src.
# Ctrl-C is left out: signal-hook needs the C runtime's SIG_GET, and crashes in Wine 8.0 without it.
set -euo pipefail
cd "$(dirname "$0")/.."

target=x86_64-pc-windows-gnu
built=$PWD/target/wine
mkdir -p "$built"

# The dev profile optimises only the kernels and the loader, which is enough for the demo.
build=(cargo rustc --locked -p flashover --bin flashover --target "$target" --target-dir "$built"
  --config profile.dev.debug-assertions=false --config profile.dev.incremental=false)
if [ -d "$(rustc --print target-libdir --target "$target")" ]; then
  "${build[@]}"
else
  export RUSTC_BOOTSTRAP=1
  # The linker wants these two objects, which -Zbuild-std does not make.
  for object in rsbegin rsend; do
    rustc --target "$target" --emit obj -o "$built/$object.o" \
      "$(rustc --print sysroot)/lib/rustlib/src/rust/library/rtstartup/$object.rs"
  done
  "${build[@]}" -Zbuild-std -- -L "$built"
fi

images=$PWD/crates/flashover-data/tests/golden/close
scratch=$(mktemp -d)
# Without the overrides, Wine offers to download .NET and a browser.
export WINEPREFIX=$scratch/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='
trap 'wineserver --wait; rm -r "$scratch"' EXIT
cd "$scratch"
cp "$built/$target/debug/flashover.exe" .
wine wineboot --init

# Rust's standard library takes its random numbers from a library that Wine 8.0 lacks.
if [ ! -e "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" ]; then
  x86_64-w64-mingw32-gcc -shared -o bcryptprimitives.dll -x c - <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(BYTE *data, SIZE_T length) { return RtlGenRandom(data, length); }
C
fi

step() { printf '\n== %s (%d s in)\n' "$1" "$SECONDS"; }

flashover() { wine flashover.exe "$@"; }

# Asserts a Python expression, in which `it` is the first line of a JSON file.
expect() {
  python3 -c '
import json, sys
it = json.loads(open(sys.argv[1]).readline())
print(it)
assert eval(sys.argv[2]), sys.argv[2]' "$@"
}

fit=(flashover fit --device cpu --epochs 1 --seed 0 --json)

step "The demo learns"
"${fit[@]}" --out whole > whole.json
expect whole.json 'it["steps"] == 94 and it["best_top1"] > 70'

step "A resumed run ends as an unbroken one"
"${fit[@]}" --out paused --max-steps 40 > paused.json
expect paused.json 'it["steps"] == 40'
"${fit[@]}" --resume paused > resumed.json
expect resumed.json 'it["steps"] == 94 and it["run_dir"][1] == ":"'
for run in whole paused; do
  flashover export "$run\\checkpoints\\last.safetensors" -o "$run.safetensors"
done
cmp whole.safetensors paused.safetensors

step "The export validates as the run did"
flashover validate --device cpu --weights whole.safetensors --json > validated.json
expect validated.json 'it["top1"] == json.load(open("whole.json"))["best_top1"]'

step "Predictions for a folder"
cp -r "$images" images
flashover predict --device cpu --weights whole --json images > predicted.json
expect predicted.json 'it["path"].startswith("images\\") and len(it["top"]) == 5'
[ "$(wc -l < predicted.json)" = "$(find images -type f | wc -l)" ]

step "Two processes train together"
"${fit[@]}" --out pair --world-size 2 --limit-train-batches 4 --limit-val-batches 1 > pair.json
expect pair.json 'it["steps"] == 4'

step "ONNX and the report"
flashover export whole -o whole.onnx
flashover report whole
[ -s whole.onnx ]
[ -s whole/report.html ]

step "Done"
