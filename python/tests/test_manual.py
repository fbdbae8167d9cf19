"""The tutorial and the loggers' examples, as the manual has them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from conftest import ROOT, TINY
from nbclient import NotebookClient


def test_the_tutorial_runs_with_a_progress_bar_and_a_report():
    """It downloads resnet18."""
    shown = []

    class Client(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            shown.append(msg["content"].get("data", {}).get("text/html", ""))
            return super().process_message(msg, cell, cell_index)

    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("assert scores['top1'] > 80, scores"))
    Client(notebook, timeout=1200, resources={"metadata": {"path": os.getcwd()}}).execute()
    assert any("<progress" in page and "epoch 0" in page for page in shown)
    assert any(page.startswith("<iframe") and "Flashover" in page for page in shown)
    assert Path("model.onnx").stat().st_size > 40_000_000


def run_example(library, flowers):
    """Runs the block of python.md that imports `library`, on a tiny model."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    [code] = [block for block in blocks if f"import {library}" in block]
    os.symlink(flowers, "flowers")
    code = code.replace("pretrained=True", f"out='a', **{TINY}")
    subprocess.run([sys.executable, "-c", code], check=True)


def test_mlflow_stores_every_row(flowers, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/mlflow.db")
    import mlflow
    import pandas as pd

    run_example("mlflow", flowers)
    client, rows = mlflow.MlflowClient(), pd.read_csv("a/metrics.csv", index_col="step")
    [stored] = client.search_runs(["0"])
    assert stored.info.status == "FINISHED"
    for name in ["val_top1", "train_loss", "lr"]:
        history = {it.step: it.value for it in client.get_metric_history(stored.info.run_id, name)}
        assert history and history == pytest.approx(rows[name].dropna().to_dict(), rel=1e-5)
    assert [it.path for it in client.list_artifacts(stored.info.run_id)] == ["report.html"]


def test_weights_and_biases_takes_the_rows_offline(flowers, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run_example("wandb", flowers)
    [log] = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"val_top1" in log.read_bytes()
