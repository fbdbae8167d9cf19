import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import CLASSES, FLAGS, TINY, printed, tensors

import flashover


@pytest.fixture
def columns(flowers, files):
    """Paths from the working folder."""
    os.symlink(flowers, "photos")
    paths = [f"photos/{file.relative_to(flowers)}" for file in files]
    return {"file": paths, "label": [file.parent.name for file in files]}


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_trains_as_its_csv(columns, library):
    pd.DataFrame(columns).to_csv("labels.csv", index=False)
    printed("fit", "labels.csv", *FLAGS, "--out=a")
    run = flashover.fit(library.DataFrame(columns), **TINY)
    assert tensors(run.path) == tensors("a")
    assert flashover.load(run).validate(library.DataFrame(columns))["samples"] == 6


def test_the_command_line_resumes_a_frames_run_from_anywhere(columns):
    frame = pd.DataFrame(columns)
    run = flashover.fit(frame, **TINY, max_steps=3)
    whole = flashover.fit(frame, **TINY)
    os.chdir("runs")
    printed("fit", "--resume=auto", "--out", run.path)
    assert tensors(run.path) == tensors(whole.path)


def test_path_objects_categories_and_a_shuffled_index_are_understood(files):
    labels = pd.Categorical([10 * CLASSES.index(file.parent.name) for file in files])
    frame = pd.DataFrame({0: files, 1: labels}).sample(frac=1, random_state=0)
    assert flashover.load(flashover.fit(frame, **TINY)).classes == ["0", "10", "20"]


@pytest.mark.parametrize("kind", [list, set, np.array])
def test_a_cell_may_hold_tags(columns, kind):
    columns["label"] = [
        kind([name, "flower"][: 1 + i % 2]) for i, name in enumerate(columns["label"])
    ]
    run = flashover.fit(pd.DataFrame(columns), **TINY, multi_label=True)
    assert flashover.load(run).classes == sorted([*CLASSES, "flower"])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
def test_a_missing_label_is_no_class(columns, missing):
    frame = pd.DataFrame(columns, dtype=object)
    frame.loc[4, "label"] = missing
    [problem] = flashover.check(frame)
    assert (problem["kind"], problem["row"]) == ("missing_label", 5)


def test_a_frame_that_is_no_table_is_refused(columns):
    frame = pd.DataFrame(columns)
    for bad, message in [(frame[:0], "no rows"), (frame[["file", "file"]], "two columns")]:
        with pytest.raises(flashover.InputError, match=message):
            flashover.fit(bad)
    assert not Path("runs").exists()
