"""Measures how many flipped labels and planted copies `check --labels` finds in public photos.

Usage: python benches/peers/wrong_labels.py SOURCES [--tuning] [--arch NAME]

SOURCES is as for finetune_jobs.py. Each draw is a table of 300 images, 15 with a wrong label.
"""

import argparse
import json
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from binary import flashover
from finetune_jobs import files_by_class
from PIL import Image

IMAGES, FLIPPED, COPIES = 300, 15, 30
# Each source, with the number of its classes that are drawn.
REPORTED = {"hymenoptera_data": 2, "flower_photos": 5, "brain-mri": 4, "cifar100": 10}
TUNING = {"caltech101": 10, "trashnet": 5, "cifar10": 6}


def draw_images(source: Path, classes: int, draw: random.Random) -> list[tuple[Path, str]]:
    each = IMAGES // classes
    distinct = {
        name: list({path.read_bytes(): path for path in files}.values())
        for name, files in files_by_class(source).items()
    }
    names = draw.sample(sorted(it for it in distinct if len(distinct[it]) >= each), classes)
    return [(path, name) for name in names for path in draw.sample(distinct[name], each)]


def check(folder: Path, rows: list[str], options: list[str]) -> list[dict[str, Any]]:
    (folder / "labels.csv").write_text("\n".join(["path,label,split", *rows]))
    command = [flashover(), "check", str(folder / "labels.csv"), "--labels", "--json", *options]
    done = subprocess.run(command, capture_output=True, check=True)
    problems: list[dict[str, Any]] = json.loads(done.stdout)["problems"]
    return problems


def count_flips(
    images: list[tuple[Path, str]], folder: Path, arch: str, draw: random.Random
) -> Counter[str]:
    names = sorted({name for _, name in images})
    flips = {
        str(path): draw.choice([it for it in names if it != name])
        for path, name in draw.sample(images, FLIPPED)
    }
    rows = [f"{path},{flips.get(str(path), name)},train" for path, name in images]
    suspects = [it for it in check(folder, rows, ["--arch", arch]) if "score" in it]
    likely = [it for it in suspects if it["likely_wrong"]]
    return Counter(
        in_tenth=sum(it["path"] in flips for it in suspects),
        likely=len(likely),
        likely_flipped=sum(it["path"] in flips for it in likely),
    )


def count_copies(images: list[tuple[Path, str]], folder: Path, draw: random.Random) -> Counter[str]:
    rows, planted = [f"{path},{name},train" for path, name in images], set()
    for index, (path, name) in enumerate(draw.sample(images, COPIES)):
        image, copy = Image.open(path).convert("RGB"), folder / f"copy{index}.jpg"
        # A thumbnail is only enlarged, since halving it would leave little of it.
        scale = draw.uniform(0.3, 1.5) if min(image.size) > 64 else draw.uniform(1, 3)
        size = (round(image.width * scale), round(image.height * scale))
        image.resize(size).save(copy, quality=draw.randint(50, 95))
        rows.append(f"{copy},{name},val")
        planted.add(str(copy))
    # Copies are found from pixels, so tiny features do.
    copies = [it for it in check(folder, rows, ["--image-size", "32"]) if "copy_of" in it]
    found = {it["path"] for it in copies}
    return Counter(copies=len(found & planted), others=len(found - planted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--tuning", action="store_true", help="the sets that it was tuned on")
    parser.add_argument("--arch", default="resnet18")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    print("| Source | In the tenth | Of those called likely wrong, flipped | Copies | Others |")
    for source, classes in (TUNING if options.tuning else REPORTED).items():
        sums: Counter[str] = Counter()
        for seed in range(options.draws):
            draw = random.Random(seed)
            images = draw_images(options.sources.resolve() / source, classes, draw)
            with tempfile.TemporaryDirectory() as name:
                sums += count_flips(images, Path(name), options.arch, draw)
                sums += count_copies(images, Path(name), draw)
        print(
            f"| {source} | {sums['in_tenth']} of {FLIPPED * options.draws} "
            f"| {sums['likely_flipped']} of {sums['likely']} "
            f"| {sums['copies']} of {COPIES * options.draws} | {sums['others']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
