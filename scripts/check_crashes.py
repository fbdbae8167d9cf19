"""Kills a run at random, and fills its disk, and checks that it still ends as an unbroken one.

After each launch every checkpoint must load, the logs must be readable, and nothing may pile up.
It needs Linux, and the right to mount a small tmpfs: run it as root or under `unshare -rm`.
"""

import argparse
import csv
import logging
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from check_tensorboard import agree, from_csv, from_events

# Most of the time goes into saving.
TINY = (
    "--arch smallnet --image-size 8 -b 4 --seed 1 --threads 1 -p 1 --checkpoint-every 1 --json "
    "--limit-train-batches 6 --limit-val-batches 2"
)
# Everything is on that has a state or draws at random.
SCRATCH = "--lr 0.001 --optimizer adamw --augment modern --mixup 0.5 --ema 0.9 --monitor val_loss"
OWN_FILES = re.compile(
    r"\.lock|config\.yaml|metrics\.csv|mistakes\.json|timing\.json|report\.html"
    r"|events\.out\.tfevents\.[\d.]+|checkpoints/(last|best)\.safetensors"
)
DISK_BYTES = 32 << 20


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"failed: {fault}")


class Run:
    """A run folder, and the one command line that starts, continues or finishes its run."""

    def __init__(self, binary: Path, recipe: list[str], folder: Path, epochs: int) -> None:
        self.binary, self.folder = binary, folder
        self.command = [str(binary), "fit", *TINY.split(), *recipe, f"--epochs={epochs}"]
        self.command += ["--resume=auto", f"--out={folder}"]

    def launch(self, *options: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self.command, *options], capture_output=True, text=True)

    def finish(self) -> None:
        done = self.launch()
        require(done.returncode == 0, done.stderr)

    def rows(self) -> list[list[str]]:
        """The whole lines of the CSV file. A full disk can cut the last one short."""
        path = self.folder / "metrics.csv"
        return list(csv.reader(path.read_text().split("\n")[:-1])) if path.exists() else []

    def litter(self) -> list[str]:
        files = (path for path in self.folder.rglob("*") if path.is_file())
        names = (str(path.relative_to(self.folder)) for path in files)
        return [name for name in names if not OWN_FILES.fullmatch(name)]

    def inspect(self, unbroken: "Run") -> None:
        """What must hold however a launch has ended."""
        with tempfile.TemporaryDirectory() as scratch:
            for checkpoint in self.folder.glob("checkpoints/*.safetensors"):
                output = f"--output={scratch}/a.safetensors"
                export = [str(self.binary), "export", str(checkpoint), output]
                done = subprocess.run(export, capture_output=True, text=True)
                require(done.returncode == 0, done.stderr)
        for row, expected in zip(self.rows(), unbroken.rows(), strict=False):
            require(row == expected[: len(row)], f"metrics.csv has {row}, not {expected}")
        # A kill may catch `best` and `last` being written together.
        require(len(self.litter()) <= 2, f"files pile up: {self.litter()}")

    def compare(self, unbroken: "Run") -> None:
        """What must hold at the end."""
        for name in ["last", "best"]:
            file = f"checkpoints/{name}.safetensors"
            same = tensors(self.folder / file) == tensors(unbroken.folder / file)
            require(same, f"{file} differs from an unbroken run's")
        for name in ["metrics.csv", "mistakes.json", "config.yaml"]:
            same = (self.folder / name).read_bytes() == (unbroken.folder / name).read_bytes()
            require(same, f"{name} differs from an unbroken run's")
        events = from_events(self.folder)
        for name, series in from_csv(self.folder).items():
            require(agree(events.get(name, []), series), f"TensorBoard has other values of {name}")
        require((self.folder / "report.html").exists(), "there is no report")
        require(not self.litter(), f"files are left over: {self.litter()}")


def tensors(checkpoint: Path) -> bytes:
    """The weights, their average and the optimizer's state: all that follows the header."""
    content = checkpoint.read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


def prepare_finetuning(binary: Path, folder: Path, rng: random.Random) -> list[str]:
    """Writes weights, and images of other classes, and returns the options that fine-tune."""
    Run(binary, SCRATCH.split(), folder / "weights", epochs=1).finish()
    for label in range(3):
        (folder / f"data/{label}").mkdir(parents=True)
        for index in range(100):
            pixels = bytes(rng.randrange(200) + 20 * (at % 3 == label) for at in range(8 * 8 * 3))
            (folder / f"data/{label}/{index}.ppm").write_bytes(b"P6 8 8 255\n" + pixels)
    return [f"{folder}/data", f"--weights={folder}/weights", "--recipe=finetune"]


def start_head(run: Run) -> subprocess.Popen[bytes]:
    """Returns as the recipe's first stage begins, which fits the head."""
    process = subprocess.Popen(run.command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr is not None
    require(any(b"frozen features" in line for line in process.stderr), "no head is fitted")
    return process


def stop_head(run: Run, unbroken: Run, stops: int, rng: random.Random) -> None:
    """Stops new runs at random times in that stage and its save, which `kill` meets only once."""
    with start_head(unbroken) as process:
        assert process.stderr is not None
        started = time.monotonic()
        require(any(b"step 2" in line for line in process.stderr), "no step follows the head")
        seconds = time.monotonic() - started
        process.communicate()
    unsaved = 0
    for _ in range(stops):
        with start_head(run) as process:
            time.sleep(rng.uniform(0, seconds))
            process.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM]))
            process.communicate()
        run.inspect(unbroken)
        unsaved += not (run.folder / "checkpoints/best.safetensors").exists()
        run.finish()
        run.compare(unbroken)
        shutil.rmtree(run.folder)
    print(f"{stops} new runs were stopped, {unsaved} before the head was saved. All end bit-equal.")


def kill(run: Run, unbroken: Run, kills: int, rng: random.Random) -> None:
    """Each kill comes at a random time after one of the launch's first few lines of progress."""
    unfinished: set[str] = set()
    for _ in range(kills):
        process = subprocess.Popen(run.command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert process.stderr is not None
        with process:
            # Up to four lines come before any step.
            for _ in range(rng.randrange(10)):
                process.stderr.readline()
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        require(process.returncode == -signal.SIGKILL, f"a launch exited {process.returncode}")
        run.inspect(unbroken)
        unfinished.update(run.litter())
    steps = len(run.rows()[1:])
    run.finish()
    run.compare(unbroken)
    saves = sum(name.startswith("checkpoints") for name in unfinished)
    print(
        f"{kills} kills over {steps} steps: {saves} while a checkpoint was written, and "
        f"{len(unfinished) - saves} while another file was. The run ends bit-equal."
    )


def fill(run: Run, unbroken: Run, rounds: int, rng: random.Random) -> None:
    """Each round takes a few steps, and then leaves less room than a checkpoint needs."""
    disk = run.folder.parent
    size = (unbroken.folder / "checkpoints/last.safetensors").stat().st_size
    for _ in range(rounds):
        done = run.launch(f"--max-steps={len(run.rows()) + rng.randrange(4)}")
        require(done.returncode == 0, done.stderr)
        # From no room at all, through a few pages for the logs, to most of a checkpoint.
        room = rng.choice([0, rng.randrange(8) * 4096, rng.randrange(size - 4096)])
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
        done = run.launch()
        is_told = "error: " in done.stderr and "No space left" in done.stderr
        require(done.returncode == 1 and is_told, f"status {done.returncode}: {done.stderr}")
        run.inspect(unbroken)
        require(not run.litter(), f"a failed save left {run.litter()}")
        (disk / "filler").unlink()
    run.finish()
    run.compare(unbroken)
    print(f"{rounds} launches on a full disk each failed with an error. The run ends bit-equal.")


@contextmanager
def small_disk(path: Path) -> Iterator[Path]:
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", path], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--recipe", choices=["scratch", "finetune"], default="scratch")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--fills", type=int, default=20, help="with 0, nothing is mounted")
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(2)))
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    # It warns of each step that a resumed launch has logged again.
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    binary, rng = options.binary.resolve(), random.Random(options.seed)
    # More steps than the launches can take before they are stopped.
    epochs = 10 + max(options.kills, options.fills)
    with tempfile.TemporaryDirectory() as scratch:
        recipe = SCRATCH.split()
        if options.recipe == "finetune":
            recipe = prepare_finetuning(binary, Path(scratch), rng)
            stopped, short = (Run(binary, recipe, Path(scratch, it), 2) for it in ("head", "short"))
            stop_head(stopped, short, options.kills // 5, rng)
        unbroken = Run(binary, recipe, Path(scratch, "unbroken"), epochs)
        unbroken.finish()
        kill(Run(binary, recipe, Path(scratch, "killed"), epochs), unbroken, options.kills, rng)
        if options.fills:
            with small_disk(Path(scratch, "disk")) as disk:
                fill(Run(binary, recipe, disk / "run", epochs), unbroken, options.fills, rng)


if __name__ == "__main__":
    main()
