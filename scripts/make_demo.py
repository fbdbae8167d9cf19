"""Cuts the built-in demo out of Fashion-MNIST.

Usage: python3 scripts/make_demo.py [FOLDER]

FOLDER holds the four gzipped IDX files; Debian's `dataset-fashion-mnist` is the default.
The demo is the first 600 training images and the first 100 test images of each class.
"""

import gzip
import struct
import sys
from collections import Counter
from pathlib import Path

ASSETS = Path(__file__).resolve().parents[1] / "crates/flashover-data/assets"
SIDE = 28


def cut(folder: Path, split: str, per_class: int) -> None:
    images_name = f"{split}-images-idx3-ubyte.gz"
    labels_name = f"{split}-labels-idx1-ubyte.gz"
    all_pixels = gzip.decompress((folder / images_name).read_bytes())[16:]
    all_labels = gzip.decompress((folder / labels_name).read_bytes())[8:]

    seen: Counter[int] = Counter()
    pixels, labels = bytearray(), bytearray()
    for index, label in enumerate(all_labels):
        seen[label] += 1
        if seen[label] <= per_class:
            pixels += all_pixels[index * SIDE**2 : (index + 1) * SIDE**2]
            labels.append(label)

    for name, content in [
        (images_name, struct.pack(">4I", 0x803, len(labels), SIDE, SIDE) + pixels),
        (labels_name, struct.pack(">2I", 0x801, len(labels)) + labels),
    ]:
        (ASSETS / name).write_bytes(gzip.compress(content, mtime=0))


def main() -> None:
    default = "/usr/share/datasets/fashion-mnist"
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else default)
    cut(folder, "train", 600)
    cut(folder, "t10k", 100)


if __name__ == "__main__":
    main()
