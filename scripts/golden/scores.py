"""Writes scikit-learn's and SciPy's scores, and PyTorch's loss for tags, for the tests.

Usage: python scripts/golden/scores.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import binomtest
from sklearn import metrics

GOLDEN = Path(__file__).resolve().parents[2] / "crates/flashover/tests/golden"
RNG = np.random.default_rng(0)


def noisy(truth: np.ndarray) -> np.ndarray:
    """Logits in halves, so that many are tied."""
    return np.asarray(np.round(2 * (RNG.normal(size=truth.shape) + 1.5 * truth - 0.75)) / 2)


def per_class(truth: np.ndarray, guesses: np.ndarray, classes: int) -> list[dict[str, float]]:
    precision, recall, _, count = metrics.precision_recall_fscore_support(
        truth, guesses, labels=range(classes), zero_division=0
    )
    rows = zip(precision, recall, count.tolist(), strict=True)
    return [{"precision": 100 * p, "recall": 100 * r, "count": n} for p, r, n in rows]


def classes_case(images: int, shares: list[float]) -> dict[str, Any]:
    truth = RNG.choice(len(shares), images, p=shares)
    logits = noisy(np.eye(len(shares))[truth])
    guesses = logits.argmax(1)
    interval = binomtest(int((truth == guesses).sum()), images).proportion_ci(method="wilson")
    expected = {
        "top1": 100 * metrics.accuracy_score(truth, guesses),
        "top1_interval": [100 * interval.low, 100 * interval.high],
        "balanced_top1": 100 * metrics.balanced_accuracy_score(truth, guesses),
        "macro_f1": 100 * metrics.f1_score(truth, guesses, average="macro"),
        "classes": per_class(truth, guesses, len(shares)),
    }
    if len(shares) == 2:
        expected["roc_auc"] = 100 * metrics.roc_auc_score(truth, logits[:, 1] - logits[:, 0])
    return {"classes": truth[:, None].tolist(), "logits": logits.tolist(), "expected": expected}


def tags_case(images: int, shares: list[float]) -> dict[str, Any]:
    truth = RNG.random((images, len(shares))) < shares
    logits = noisy(truth)
    present = truth.any(0)
    expected = {
        "map": 100 * metrics.average_precision_score(truth[:, present], logits[:, present]),
        "macro_f1": 100 * metrics.f1_score(truth, logits > 0, average="macro"),
        "micro_f1": 100 * metrics.f1_score(truth, logits > 0, average="micro"),
        "classes": per_class(truth, logits > 0, len(shares)),
    }
    tags = [np.flatnonzero(row).tolist() for row in truth]
    return {"multi_label": True, "classes": tags, "logits": logits.tolist(), "expected": expected}


def loss_case(images: int, classes: int, smoothing: float, scale: float) -> dict[str, Any]:
    logits = torch.tensor(scale * RNG.normal(size=(images, classes)), dtype=torch.float32)
    logits[0, 0] = 0
    labels, weights = RNG.integers(classes, size=images), RNG.integers(1, 9, classes) / 2
    targets = torch.eye(classes)[labels] * (1 - smoothing) + smoothing / 2
    criterion = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weights).float())
    loss = criterion(logits.requires_grad_(), targets)
    [gradient] = torch.autograd.grad(loss, logits)
    return {
        "logits": logits.flatten().tolist(),
        "labels": labels.tolist(),
        "weights": weights.tolist(),
        "smoothing": smoothing,
        "gradient_and_loss": [*gradient.flatten().tolist(), loss.item()],
    }


def main() -> None:
    scores = [
        classes_case(37, [0.8, 0.2]),
        classes_case(9, [0.5, 0.5]),
        classes_case(61, [0.6, 0.25, 0.1, 0.05]),
        classes_case(23, [0.5, 0, 0.3, 0.2, 0]),
        tags_case(41, [0.6, 0.3, 0.1]),
        tags_case(29, [0.5, 0, 0.2, 0.9, 0.3]),
    ]
    losses = [loss_case(1, 1, 0, 1), loss_case(3, 7, 0.1, 2), loss_case(5, 3, 0, 200)]
    for name, cases in [("scores", scores), ("tag_loss", losses)]:
        (GOLDEN / f"{name}.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
