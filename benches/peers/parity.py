"""Checks that `flashover fit` takes PyTorch's steps, and that torchvision loads its export.

Both start from the same weights and images. The truth is PyTorch in f64. Flashover may stray from
it a few times as far as PyTorch in f32 does, and no further.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from members import MEMBERS
from models import build, load_strictly
from torch import Tensor, nn
from trial import CLASSES, Run, Trial

# Rounding flips a few ReLUs at random, and those flips are most of an f32 run's error.
LEEWAY = 3
# What PyTorch in f32 usually strays by. The limits keep to it when a run happens to flip none.
USUAL = {"losses": 2e-5, "weights": 3e-3, "statistics": 4e-5}
LOGITS_LIMIT = 1e-4


def starting_model(trial: Trial) -> nn.Module:
    model = build(trial.arch, CLASSES, trial.size)
    for block in model.modules():
        # With a block's last norm scale at 1, a fresh ResNet amplifies rounding wildly.
        if hasattr(block, "downsample"):
            last = "bn3" if hasattr(block, "bn3") else "bn2"
            nn.init.constant_(block.get_parameter(f"{last}.weight"), 0.1)
    for name, parameter in model.named_parameters():
        # Likewise in a RegNet.
        if name.endswith(".f.c.1.weight"):
            nn.init.constant_(parameter, 0.1)
        # These start at or near zero, and would hide all that lies before them.
        if name.endswith(("layer_scale", "heads.head.weight")):
            nn.init.normal_(parameter, std=0.1)
    return model


def errors(run: Run, truth: Run, start: dict[str, Tensor]) -> dict[str, float]:
    """The losses' largest relative error, and the tensors' as a share of how far they moved."""

    def share(names: list[str]) -> float:
        def distance(state: dict[str, Tensor]) -> float:
            squares = [(state[name].double() - truth.state[name]).square().sum() for name in names]
            return float(torch.stack(squares).sum().sqrt())

        return distance(run.state) / distance(start) if names else 0.0

    return {
        "losses": float((run.losses / truth.losses - 1).abs().max()),
        "weights": share(
            [name for name in start if "running" not in name and "tracked" not in name]
        ),
        "statistics": share([name for name in start if "running" in name]),
    }


def logits_error(trial: Trial, exported: Run) -> float:
    """How far the two sides' logits from the export lie apart, as a share of the largest."""
    model = build(trial.arch, CLASSES, trial.size).eval()
    load_strictly(model, exported.state)
    if any(count != trial.steps for name, count in exported.state.items() if "tracked" in name):
        raise SystemExit("num_batches_tracked is not the number of steps")
    with torch.no_grad():
        logits = model(trial.read_images()[0])
    return float((trial.exported_logits() - logits).abs().max() / logits.abs().max())


def check(trial: Trial) -> bool:
    start = starting_model(trial)
    truth = trial.in_pytorch(start, torch.float64)
    runs = {
        "PyTorch in f32": trial.in_pytorch(start, torch.float32),
        "Flashover": trial.in_flashover(start),
    }
    if trial.steps > 1:
        runs["a wrong momentum rule"] = trial.in_pytorch(start, torch.float32, dampening=0.1)
    table = {name: errors(run, truth, start.state_dict()) for name, run in runs.items()}
    limits = {kind: LEEWAY * max(table["PyTorch in f32"][kind], USUAL[kind]) for kind in USUAL}
    logits = logits_error(trial, runs["Flashover"])
    print(f"\n{trial.arch:24}" + "".join(f"{kind:>12}" for kind in limits))
    for name, row in (table | {"limit": limits}).items():
        print(f"{name:24}" + "".join(f"{error:12.2e}" for error in row.values()))
    print(f"{'logits of the export':24}{logits:12.2e}", flush=True)
    within = [name for name in runs if all(table[name][kind] <= limits[kind] for kind in limits)]
    return within == ["PyTorch in f32", "Flashover"] and logits <= LOGITS_LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--families",
        nargs="*",
        choices=MEMBERS,
        metavar="ARCH",
        help="one small step of a member of each family, in place of three of two ResNets",
    )
    parser.add_argument("--photos", type=Path, help="a folder of images, in place of smooth noise")
    options = parser.parse_args()
    if options.families is None:
        plans = [(arch, 224, 3, 8) for arch in ["resnet18", "resnet50"]]
    else:
        plans = [(arch, MEMBERS[arch], 1, CLASSES) for arch in options.families or MEMBERS]
    failed = []
    for plan in plans:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(*plan, Path(folder))
            trial.write_images(options.photos)
            if not check(trial):
                failed.append(trial.arch)
    if failed:
        raise SystemExit(f"beyond the limit: {', '.join(failed)}")


if __name__ == "__main__":
    main()
