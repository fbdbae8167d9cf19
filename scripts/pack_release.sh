#!/usr/bin/env bash
# pack_release.sh BINARY FOLDER [SUFFIX] writes an archive into FOLDER, with the binary, its shell
# completions, the manual and the licences.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
binary=$1
[ ! -f "$binary.exe" ] || binary=$binary.exe
version=$("$binary" --version | cut -d ' ' -f 2)
name=flashover-$version-$(rustc --print host-tuple)${3:+-$3}
content=$2/$name

mkdir -p "$content/completions"
cp -R "$binary" "$repository"/{*.md,LICENSE-*,docs} "$content"
cp "$repository/crates/flashover-data/assets/README.md" "$content/LICENSE-FASHION-MNIST.md"
for shell in bash:flashover.bash elvish:flashover.elv fish:flashover.fish \
  powershell:_flashover.ps1 zsh:_flashover; do
  "$binary" completions "${shell%:*}" > "$content/completions/${shell#*:}"
done
cd "$2"
tar -czf "$name.tar.gz" "$name"
rm -r "$name"
echo "wrote $2/$name.tar.gz"
