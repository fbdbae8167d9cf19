"""Records PyTorch's optimizers and schedules over 20 steps, for flashover-nn's tests."""

import json
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler as schedules

OUT = Path(__file__).parents[2] / "crates/flashover-nn/tests/golden/optim.json"
STEPS = 20
STEPS_PER_EPOCH = 2
PLATEAU_METRIC = [1.0, 0.9, 0.9, 0.89995, 0.95, 0.5, 0.6, 0.6, 0.6, 0.6]

Build = Callable[[Tensor, Tensor], optim.Optimizer]
Schedule = Callable[[optim.Optimizer], schedules.LRScheduler]


def parameters() -> tuple[Tensor, Tensor]:
    weight = torch.tensor([0.5, -1.0, 1.5], requires_grad=True)
    return weight, torch.tensor([-0.25], requires_grad=True)


def loss_of(weight: Tensor, bias: Tensor, step: int) -> Tensor:
    """A curved valley whose floor moves with the step, as a batch's loss would."""
    valley = (weight[1:] - weight[:-1] ** 2) ** 2
    return valley.sum() + ((weight + bias - step % 3) ** 2).sum() / 2


def trajectory(
    build: Build, clip: Callable[[list[Tensor]], object] | None = None, cycle: bool = False
) -> list[list[float]]:
    weight, bias = parameters()
    optimizer = build(weight, bias)
    schedule = schedules.OneCycleLR(optimizer, 0.02, STEPS) if cycle else None
    # L-BFGS is for full batches. On a moving loss it magnifies rounding errors without bound.
    moves = not isinstance(optimizer, optim.LBFGS)
    points = []
    for step in range(STEPS):

        def closure(step: int = step) -> Tensor:
            optimizer.zero_grad()
            loss = loss_of(weight, bias, step if moves else 0)
            torch.autograd.backward(loss)
            if clip:
                clip([weight, bias])
            return loss

        optimizer.step(closure)  # type: ignore[arg-type]
        if schedule:
            schedule.step()
        points.append([round(value, 7) for value in weight.tolist() + bias.tolist()])
    return points


def rates(build: Schedule, every_step: bool = False) -> list[float]:
    optimizer = optim.SGD(parameters(), lr=0.1)
    schedule = build(optimizer)
    values = []
    for step in range(STEPS):
        values.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        epoch, within = divmod(step, STEPS_PER_EPOCH)
        ends_epoch = within == STEPS_PER_EPOCH - 1
        if ends_epoch and isinstance(schedule, schedules.ReduceLROnPlateau):
            schedule.step(PLATEAU_METRIC[epoch])
        elif ends_epoch or every_step:
            schedule.step()
    return values


def warmup(optimizer: optim.Optimizer, length: int) -> schedules.LRScheduler:
    return schedules.LinearLR(optimizer, 1 / (length + 1), total_iters=length)


def warm_cosine(optimizer: optim.Optimizer) -> schedules.LRScheduler:
    length = 3 * STEPS_PER_EPOCH
    parts = [warmup(optimizer, length), schedules.CosineAnnealingLR(optimizer, STEPS - length)]
    return schedules.SequentialLR(optimizer, parts, [length])


def warm_multistep(optimizer: optim.Optimizer) -> schedules.LRScheduler:
    parts = [warmup(optimizer, 3), schedules.MultiStepLR(optimizer, [5, 8], 0.1)]
    return schedules.ChainedScheduler(parts)


def grouped(weight: Tensor, bias: Tensor) -> optim.Optimizer:
    own: dict[str, object] = {"params": [bias], "lr": 0.05, "weight_decay": 0.0, "momentum": 0.5}
    groups: list[dict[str, object]] = [{"params": [weight]}, own]
    return optim.SGD(groups, 0.02, momentum=0.9, weight_decay=0.1)


def searching(lr: float, iterations: int) -> Build:
    return lambda *p: optim.LBFGS(
        p, lr, iterations, tolerance_grad=0.01, line_search_fn="strong_wolfe"
    )


def optimizers() -> dict[str, list[list[float]]]:
    builds: dict[str, Build] = {
        "sgd": lambda *p: optim.SGD(p, 0.02, weight_decay=0.1),
        "sgd_momentum": lambda *p: optim.SGD(p, 0.02, momentum=0.9, dampening=0.3),
        "sgd_nesterov": lambda *p: optim.SGD(p, 0.02, 0.9, weight_decay=0.1, nesterov=True),
        "sgd_groups": grouped,
        "adam": lambda *p: optim.Adam(p, 0.05),
        "adam_decay": lambda *p: optim.Adam(p, 0.05, (0.8, 0.9), eps=0.01, weight_decay=0.1),
        "adamw": lambda *p: optim.AdamW(p, 0.05),
        "rmsprop": lambda *p: optim.RMSprop(p, 0.01),
        "rmsprop_momentum": lambda *p: optim.RMSprop(p, 0.01, 0.9, 0.01, 0.1, momentum=0.5),
        "lbfgs": lambda *p: optim.LBFGS(p, 0.1, max_iter=1, history_size=3),
        "lbfgs_iterating": lambda *p: optim.LBFGS(p, 0.1, max_iter=4, tolerance_grad=0.01),
        "lbfgs_wolfe": searching(1, 2),
        "lbfgs_wolfe_short": searching(0.02, 8),
        "lbfgs_wolfe_long": searching(30, 8),
    }
    clipping = torch.nn.utils
    return {name: trajectory(build) for name, build in builds.items()} | {
        "clip_norm": trajectory(builds["sgd"], lambda p: clipping.clip_grad_norm_(p, 4.0)),
        "clip_value": trajectory(builds["sgd"], lambda p: clipping.clip_grad_value_(p, 1.0)),
        "sgd_one_cycle": trajectory(builds["sgd_nesterov"], cycle=True),
        "adamw_one_cycle": trajectory(builds["adamw"], cycle=True),
    }


def waves(*shape: int) -> Tensor:
    count = torch.Size(shape).numel()
    return ((torch.arange(count).double() ** 2 + count).sin() / 2).float().reshape(shape)


def muon(renormalized: bool) -> dict[str, list[float]]:
    """The weights after five steps, of a wide, a tall and a square matrix, and of a head."""
    model = nn.Sequential(nn.Conv2d(2, 5, 3), nn.Linear(5, 7), nn.Linear(7, 7), nn.Linear(7, 3))
    # Muon takes only matrices.
    filters, *weights = (nn.Parameter(waves(*it.shape)) for it in model.parameters())
    matrices = [nn.Parameter(filters.detach().flatten(1)), weights[1], weights[3]]
    rest = [weights[index] for index in [0, 2, 4, 5, 6]]
    optimizers: list[optim.Optimizer] = [
        optim.Muon(matrices, 0.02, adjust_lr_fn="match_rms_adamw"),
        optim.AdamW(rest, 0.02, (0.95, 0.999), weight_decay=0.1),
    ]
    if renormalized:
        optimizers = [
            optim.Muon(matrices, 0.02, 0, 0.6, ns_steps=3),
            optim.SGD(rest, 0.02, 0.6, nesterov=True),
        ]
        # That undoes Muon's own scale, which the tall matrix alone has.
        optimizers[0].param_groups[0]["params"] = [matrices[0], matrices[2]]
        optimizers[0].add_param_group({"params": [matrices[1]], "lr": 0.02 * (5 / 7) ** 0.5})
    images = waves(12, 5, 5, 2).permute(0, 3, 1, 2)
    for _ in range(5):
        x = nn.functional.conv2d(images, matrices[0].view(filters.shape), weights[0])
        x = nn.functional.gelu(x).mean((2, 3))
        for weight, bias in [weights[1:3], weights[3:5], weights[5:]]:
            x = nn.functional.linear(x, weight, bias).tanh()
        torch.autograd.backward((x * waves(12, 3)).sum())
        for matrix in matrices if renormalized else []:
            matrix.data *= len(matrix) ** 0.5 / matrix.data.norm()
        for optimizer in optimizers:
            # It would orthogonalize in bf16, whose rounding would hide a mistake.
            with mock.patch.object(torch, "bfloat16", torch.float32):
                optimizer.step()
            optimizer.zero_grad()
    named = zip(model.state_dict(), [matrices[0], *weights], strict=True)
    return {name: [round(it, 7) for it in value.flatten().tolist()] for name, value in named}


def all_rates() -> dict[str, list[float]]:
    return {
        "constant": rates(lambda o: schedules.ConstantLR(o, 1.0)),
        "constant_warmup": rates(lambda o: warmup(o, 3)),
        "linear": rates(lambda o: schedules.LinearLR(o, 1.0, 0.0, STEPS), every_step=True),
        "cosine": rates(lambda o: schedules.CosineAnnealingLR(o, STEPS), every_step=True),
        "cosine_warmup": rates(warm_cosine, every_step=True),
        "one_cycle": rates(lambda o: schedules.OneCycleLR(o, 0.1, STEPS), every_step=True),
        "step": rates(lambda o: schedules.StepLR(o, 3, 0.5)),
        "multistep": rates(lambda o: schedules.MultiStepLR(o, [2, 7], 0.1)),
        "multistep_warmup": rates(warm_multistep),
        "plateau": rates(lambda o: schedules.ReduceLROnPlateau(o, factor=0.5, patience=1)),
    }


def main() -> None:
    golden = {
        "plateau_metric": PLATEAU_METRIC,
        "weights": optimizers(),
        "rates": all_rates(),
        "muon": {"plain": muon(False), "renormalized": muon(True)},
    }
    OUT.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
