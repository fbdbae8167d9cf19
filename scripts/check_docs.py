"""Checks the manual's links, and runs its shell and Python examples on a few tiny images.

Usage: python scripts/check_docs.py FLASHOVER

Each page's examples run in order, in a folder of their own that has the files they name. A config
keeps every run to a step or two. A command that needs a download or a launcher is only parsed.
The Rust examples are doctests of the crate `flashover`, and the Python ones need the package.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w*).*?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?<![\w/-])flashover +([a-z].*)")
ONLY_PARSED = re.compile(
    r"--recipe (profile|directml|cifar-fast)|--(world-size|rank|dist-|devices)"
)
TINY = """
epochs: 1
limit_train_batches: 1
image_size: 32
drop_last: false
bench_warmup: 0
bench_iterations: 1
progress: false
"""


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)" ]+)[)"]', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{page.name}: the link {link} leads nowhere"


def untested_rust(page: Path) -> Iterator[str]:
    library = (ROOT / "crates/flashover/src/lib.rs").read_text()
    tested = {"README", *re.findall(r"\w+", library.partition("pages!(")[2].partition(")")[0])}
    if "```rust" in page.read_text() and page.stem not in tested:
        yield f"{page.name}: its Rust is not among the pages in crates/flashover/src/lib.rs"


def run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{folder.name}: exit status {done.returncode} of\n{command[-1]}\n{done.stderr}")


def write_files(folder: Path, cache: Path) -> None:
    """The files that the examples name. Pretrained weights are random stand-ins."""
    classes = [f"{data}/{name}" for data in ("flowers", "photos") for name in ("rose", "tulip")]
    classes += [f"imagenet/{split}/n0{i}" for split in ("train", "val") for i in (1, 2)]
    images = [f"{name}/{index}.jpg" for name in classes for index in range(4)]
    images += [f"kaggle/{split}_images/{i}.jpg" for split in ("train", "test") for i in range(8)]
    for name in [*images, "tulip.jpg", "photo.jpg"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"P6 80 72 255\n" + random.randbytes(80 * 72 * 3))
    for name, header, home, labels in [
        ("kaggle/train.csv", "id,breed", "", ["pug", "collie"]),
        ("kaggle/sample_submission.csv", "id,breed", "", ["pug", "pug"]),
        ("tagged.csv", "id,tags", "kaggle/train_images/", ["pug;grass", "grass"]),
    ]:
        rows = [f"{home}{i},{labels[i % 2]}" for i in range(8)]
        (folder / name).write_text("\n".join([header, *rows]))

    (cache / "weights/timm").mkdir(parents=True)
    for name in ("resnet18", "resnet50"):
        state = torchvision.models.get_model(name).state_dict()
        save_file(state, cache / f"weights/timm/{name}.a1_in1k.safetensors")
    torch.save({"state_dict": state}, cache / "resnet50.pth")
    write_backbone(cache / "dinov2", cache / "weights/facebook/dinov2-small")
    for name in ("model_best.pth.tar", "last.ckpt"):
        (folder / name).symlink_to(cache / "resnet50.pth")


def write_backbone(folder: Path, placed: Path) -> None:
    """A tiny DINOv2, where Flashover looks before it downloads."""
    library: Any = transformers
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
    library.Dinov2Model(library.Dinov2Config(**sizes)).save_pretrained(folder)
    library.BitImageProcessor().save_pretrained(folder)
    placed.parent.mkdir()
    for file in folder.iterdir():
        file.rename(f"{placed}.{file.name.removeprefix('model.')}")


def examples(page: Path, config: Path) -> Iterator[list[str]]:
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            yield [sys.executable, "-c", text]
        if language not in ("sh", "bash"):
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if command := COMMAND.search(line.partition("#")[0]):
                is_run = command.start() == 0 and not ONLY_PARSED.search(line)
                words = command[0].rstrip(" &")
                stop = "" if is_run else "--print-config"
                yield ["bash", "-c", f"{words} --config {config} {stop}"]


def main() -> None:
    faults = [fault for page in PAGES for fault in (*broken_links(page), *untested_rust(page))]
    if faults:
        sys.exit("\n".join(faults))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "flashover").symlink_to(Path(sys.argv[1]).resolve())
        (scratch / "tiny.yaml").write_text(TINY)
        os.environ["PATH"] = f"{scratch}{os.pathsep}{os.environ['PATH']}"
        os.environ["FLASHOVER_CACHE"] = str(scratch / "cache")
        # The loggers' examples reach no server.
        os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
        os.environ.update(
            MLFLOW_TRACKING_URI="sqlite:///mlflow.db", MLFLOW_DISABLE_TELEMETRY="true"
        )
        write_files(scratch / "files", scratch / "cache")
        count = 0
        for page in PAGES:
            folder = shutil.copytree(scratch / "files", scratch / page.name, symlinks=True)
            for command in examples(page, scratch / "tiny.yaml"):
                run(command, folder)
                count += 1
            shutil.rmtree(folder)
    assert count > 0, "no example was found"
    print(f"the links and {count} examples of {len(PAGES)} pages work")


if __name__ == "__main__":
    main()
