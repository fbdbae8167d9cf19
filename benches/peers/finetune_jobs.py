"""Small fine-tuning jobs, drawn from public data sets.

SOURCES holds each data set as its archive unpacks, or as class folders, under the name given here.
A job's `images` folder is all that a tool may learn from, and its `unseen` one is balanced.
"""

import gzip
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy
from PIL import Image


@dataclass(frozen=True)
class Job:
    source: str
    size: int
    counts: tuple[int, ...]
    """The images of each class. The classes are drawn from those of the source."""
    unseen: int
    """The unseen images of each class."""
    wrong: float = 0.0
    """The share of the images that lie in another class's folder."""


REPORTED = {
    "insects": Job("hymenoptera_data", 96, (50, 50), 140),
    "flowers": Job("flower_photos", 96, (80, 50, 30, 20, 10), 80, wrong=0.1),
    "clothes": Job("fashion-mnist", 64, (25,) * 10, 60),
    "scans": Job("brain-mri", 64, (110, 80, 60, 50), 125),
    "thumbnails": Job("cifar100", 48, (10,) * 100, 10),
}

# The recipe is tuned on these alone.
TUNING = {
    "pair": Job("cifar10", 96, (60, 60), 250),
    "scraps": Job("trashnet", 96, (45, 45, 45), 90),
    "waste": Job("trashnet", 96, (90, 70, 50, 35, 25, 15), 45, wrong=0.05),
    "objects": Job("caltech101", 96, (10,) * 30, 18, wrong=0.1),
    "animals": Job("cifar10", 64, (40,) * 10, 80),
    "digits": Job("mnist", 64, (50,) * 10, 100),
    "many": Job("cifar10", 64, (250,) * 10, 150),
}


def unpack_idx(source: Path, target: Path) -> None:
    """Writes the first 5,000 training images as class folders."""
    pixels = gzip.decompress((source / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((source / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    images = numpy.frombuffer(pixels, "uint8").reshape(-1, 28, 28)
    for index, label in enumerate(labels[:5000]):
        (target / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(target / str(label) / f"{index}.png")


def files_by_class(source: Path) -> dict[str, list[Path]]:
    """Those of all splits, by the folder that holds them."""
    classes = defaultdict(list)
    for path in sorted(source.rglob("*")):
        is_hidden = path.parent.name.startswith(".")
        if path.suffix in (".jpg", ".png") and not is_hidden:
            classes[path.parent.name].append(path)
    return classes


def build(job: Job, sources: Path, target: Path, seed: int) -> None:
    """Links a draw of the job's files into `target`."""
    source, draw = sources / job.source, random.Random(seed)
    if (source / "train-images-idx3-ubyte.gz").exists():
        unpack_idx(source, target / "unpacked")
        source = target / "unpacked"
    classes = files_by_class(source)
    names = draw.sample(sorted(classes), len(job.counts))
    # Some public sets hold a picture twice, which would then be both seen and unseen.
    contents: set[bytes] = set()
    for name, count in zip(names, job.counts, strict=True):
        files: list[Path] = []
        for path in draw.sample(classes[name], len(classes[name])):
            if len(files) < count + job.unseen and (content := path.read_bytes()) not in contents:
                contents.add(content)
                files.append(path)
        assert len(files) == count + job.unseen, f"{source} has too few images of {name}"
        for index, path in enumerate(files):
            is_wrong = index < count and draw.random() < job.wrong
            label = draw.choice([it for it in names if it != name]) if is_wrong else name
            folder = target / ("images" if index < count else "unseen") / label
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{draw.getrandbits(48):012x}{path.suffix}").symlink_to(path.resolve())
