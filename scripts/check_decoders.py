"""Holds the image decoders against Pillow, on every image in the given folders.

Good folders are `Tests/images` of python-pillow/Pillow, `tests/images` of image-rs/image and
`tests/pngsuite` of image-rs/image-png. It lists each file that is not read as Pillow reads it, and
fails if a decoder panics.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parents[1]
SUFFIX = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?|p[pgbn]m)", re.IGNORECASE)
# Rounding differs by this much, and so does Pillow's cutting of deep colour to its high bytes.
CLOSE = 2


def to_rgb(path: Path, background: int | None, value_range: list[float]) -> Image.Image:
    """The rules of docs/images.md."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith(("I", "F")):
        values, hidden = np.asarray(image, np.float32), image.info.get("transparency")
        low, high = np.array(value_range, np.float32)
        share = np.nan_to_num((values - low) / (high - low)).clip(0, 1)
        image = Image.fromarray((share * 255 + 0.5).astype(np.uint8))
        if hidden is not None:
            image.putalpha(Image.fromarray(values != hidden))
    if background is not None and image.has_transparency_data:
        image = image.convert("RGBA")
        image = Image.composite(image, Image.new("RGBA", image.size, (background,) * 3), image)
    return image.convert("RGB")


def judge(path: Path, outcome: dict[str, Any], pixels: Path) -> tuple[str, str]:
    """The verdict on one file, and its details."""
    value_range = outcome.get("value_range")
    if not isinstance(value_range, list):
        value_range = [0, 65535]
    try:
        expected = np.asarray(to_rgb(path, outcome.get("background"), value_range), np.int16)
    except Exception:  # Pillow refuses a file with errors of any type
        return "both refuse" if "error" in outcome else "only Pillow refuses", ""
    if "error" in outcome:
        return "refused", outcome["error"].split(": ", 1)[1].splitlines()[0]
    found = np.asarray(Image.open(pixels))
    if found.shape != expected.shape:
        return "different", f"shape {found.shape}, not {expected.shape}"
    difference = np.abs(found - expected)
    if not difference.any():
        return "same", ""
    verdict = "close" if difference.max() <= CLOSE else "different"
    return verdict, f"by {difference.mean():.2f} on average, and {difference.max()} at most"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--plain", action="store_true", help="decode by Decoding::PLAIN")
    parser.add_argument("--dump", help="a built dump_pixels example, to save building it")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cargo = ["cargo", "run", "--release", "-p", "flashover-data", "--example", "dump_pixels", "--"]
    files = (it.resolve() for folder in args.folders for it in folder.rglob("*"))
    paths = sorted(it for it in files if SUFFIX.fullmatch(it.suffix))
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as out:
        command = [args.dump] if args.dump else cargo
        command += ["plain" if args.plain else "default", out]
        listing = "".join(f"{path}\n" for path in paths)
        run = subprocess.run(
            command, input=listing, cwd=ROOT, capture_output=True, text=True, check=False
        )
        if run.returncode:
            sys.exit(run.stderr)
        for number, (path, line) in enumerate(zip(paths, run.stdout.splitlines(), strict=True)):
            verdict, details = judge(path, json.loads(line), Path(out, f"{number}.ppm"))
            counts[verdict] += 1
            if details:
                print(f"{verdict}: {path}: {details}")
    print(f"{len(paths)} files:", ", ".join(f"{n} {it}" for it, n in counts.most_common()))
    if "panicked" in run.stderr:
        sys.exit(run.stderr)


if __name__ == "__main__":
    main()
