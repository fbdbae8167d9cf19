name: Release

# A tag makes a draft release. Started by hand, this only leaves the archives and wheels as
# artifacts.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # The older the Ubuntu, the more systems have the glibc that its binaries need.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, windows-2022]
        features: ["", gpu]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      FEATURES: ${{ matrix.features }}
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95.0
      - name: Build
        run: cargo build --release --locked --package flashover --features "$FEATURES"
      - name: Train and validate
        run: |
          target/release/flashover fit --device cpu --epochs 1 --out run
          target/release/flashover validate --device cpu --weights run
      - name: Pack
        run: scripts/pack_release.sh target/release/flashover archives "$FEATURES"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.features || 'cpu' }}
          path: archives
          if-no-files-found: error

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out wheels
          manylinux: "2_28"
          rust-toolchain: 1.95.0
      - name: Install, train and predict
        run: |
          pip install wheels/*.whl
          flashover fit --device cpu --epochs 1 --max-steps 5 --out run
          python -c '
          import flashover, numpy
          run = flashover.fit(out="run", resume="auto", on_metrics=print)
          print(flashover.load(run).predict(numpy.zeros((28, 28), "uint8")))'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-wheel
          path: wheels
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [build, wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum flashover-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes flashover-* SHA256SUMS
