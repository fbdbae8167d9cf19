import csv
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from conftest import FLAGS, TINY, binary, printed, tensors

import flashover


def logged(folder):
    with open(Path(folder, "metrics.csv")) as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def test_keywords_give_the_binarys_run(flowers):
    run = flashover.fit(
        flowers,
        **TINY,
        out=Path("-a run"),
        schedule="multistep",
        milestones=np.array([1, 5]),
        mean=(0.5, 0.4, 0.3),
        nesterov=True,
        shuffle=False,
        limit_val_batches=1.0,
        weight_decay=np.float64(1e-5),
        ema=None,
    )
    flags = "--schedule multistep --milestones 1 5 --mean 0.5,0.4,0.3 --nesterov --no-shuffle"
    flags += " --limit-val-batches 1.0 --wd 1e-05 --out b"
    [result] = printed("fit", flowers, *FLAGS, *flags.split())
    assert run.path == Path.cwd() / "-a run"
    assert run.result == {**result, "run_dir": "-a run"}
    assert run.metrics == result["metrics"]
    assert tensors(run.path) == tensors("b")


def test_a_list_of_paths_repeats_its_flag(flowers):
    Path("a,1.yaml").write_text("epochs: 3\nmax_steps: 1")
    Path("b.yaml").write_text("max_steps: 2")
    assert flashover.fit(flowers, **TINY, config=["a,1.yaml", "b.yaml"]).result["steps"] == 2


def test_on_metrics_gets_each_row_of_the_csv(flowers):
    rows = []
    run = flashover.fit(flowers, **TINY, print_freq=2, on_metrics=rows.append)
    assert len(rows) > 4
    assert rows == [pytest.approx(row, rel=1e-5) for row in logged(run.path)]


def test_the_rows_of_folds_name_their_fold(flowers):
    rows = []
    run = flashover.fit(flowers, **TINY, folds=2, on_metrics=rows.append)
    assert [row["fold"] for row in rows] == [0, 0, 1, 1]
    assert run.result["mean_top1"] > 0
    model = flashover.load(run)
    assert model.predict(flowers / "daisy/00.png").shape == (1, 3)
    with pytest.raises(flashover.InputError, match="several models"):
        model.embed(flowers / "daisy/00.png")


@pytest.mark.parametrize("ranks", [{}, {"devices": 2}, {"world_size": 2}])
def test_an_exception_in_the_callback_stops_the_run_saved(flowers, ranks):
    steps = []

    def fail(row):
        steps.append(row["step"])
        if row["step"] == 3:
            raise ZeroDivisionError

    options = {**TINY, **ranks, "print_freq": 1}
    with pytest.raises(ZeroDivisionError, match="saved: go on with out='a'"):
        flashover.fit(flowers, **options, out="a", on_metrics=fail)
    assert steps == [1, 2, 3] == [row["step"] for row in logged("a")]
    flashover.fit(flowers, out="a", resume="auto", **ranks)
    assert tensors("a") == tensors(flashover.fit(flowers, **options).path)


def test_an_exception_at_the_last_row_leaves_the_report(flowers):
    with pytest.raises(KeyError):
        flashover.fit(flowers, **{**TINY, "epochs": 1}, out="a", on_metrics=lambda row: row["x"])
    assert Path("a/report.html").exists()


def test_other_threads_go_on_and_may_fit_too(flowers):
    # Each run waits in its callback for the other to reach its own.
    both, runs = threading.Barrier(2, timeout=300), []

    def fit():
        runs.append(flashover.fit(flowers, **TINY, on_metrics=lambda _: both.wait()))

    other = threading.Thread(target=fit)
    other.start()
    fit()
    other.join()
    assert runs[0].path != runs[1].path
    assert tensors(runs[0].path) == tensors(runs[1].path)


def test_a_callback_may_use_a_model(flowers, files, model):
    answers = []
    flashover.fit(flowers, **TINY, on_metrics=lambda _: answers.append(model.predict(files[0])))
    assert np.shape(answers) == (3, 1, 3)


@pytest.mark.parametrize(
    "options", [{"epoch": 1}, {"lr": -1}, {"arch": "resnet17"}, {"top_k": 1}, {"path": "nowhere"}]
)
def test_an_error_has_the_binarys_message(options):
    with pytest.raises(flashover.InputError) as caught:
        flashover.fit(**options)
    done = binary("fit", *(f"--{k.replace('_', '-')}={v}" for k, v in options.items()))
    assert done.stderr == f"error: {caught.value}\n"


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {"lr": [0.1, 0.2]}, "--lr cannot be"),
        (None, {"lr": {"a": 1}}, "lr cannot be a dict"),
        (None, {"out": "a\0b"}, "null character"),
        (None, {"on_metrics": 1}, "must be a function"),
        (None, {"print_config": True}, "another job"),
        (None, {"help": True}, "another job"),
        (["a.png"], {}, "data cannot be a list"),
        ("--epochs=1", {}, "--epochs=1"),
    ],
)
def test_what_no_command_line_could_hold_is_refused(data, options, message):
    with pytest.raises(flashover.InputError, match=message):
        flashover.fit(data, **options)
    assert os.listdir() == []


def test_a_run_that_fails_is_no_input_error(flowers):
    with pytest.raises(flashover.Error, match="loss") as caught:
        flashover.fit(flowers, **{**TINY, "lr": 1e30})
    assert not isinstance(caught.value, ValueError)


def test_a_run_without_a_folder_says_so(flowers):
    run = flashover.fit(flowers, **TINY, fast_dev_run=True)
    assert run._repr_html_() is None
    with pytest.raises(flashover.InputError, match="saved nothing"):
        flashover.load(run)


def test_a_run_displays_its_report_as_text(run):
    page = run._repr_html_()
    assert page.startswith("<iframe sandbox") and page.count("<") == 2
    assert "&amp;lt;b&amp;gt;rose" in page


def test_progress_goes_to_pythons_stderr_and_nothing_to_stdout(flowers, capsys):
    flashover.fit(flowers, **TINY)
    out, err = capsys.readouterr()
    assert out == "" and "epoch 1" in err and "\x1e" not in err


def test_a_module_in_the_working_folder_replaces_none_of_ours(flowers):
    Path("json.py").write_text("raise SystemExit(3)")
    assert flashover.fit(flowers, **TINY, world_size=2).result["epochs"] == 2


def test_repeated_fits_leave_nothing_behind(flowers):
    def held():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

    flashover.fit(flowers, **TINY)
    before = held()
    for _ in range(3):
        flashover.fit(flowers, **TINY, on_metrics=len)
        with pytest.raises(TypeError):
            flashover.fit(flowers, **TINY, on_metrics=float)
    assert all(now <= then for now, then in zip(held(), before, strict=True))
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_check_returns_the_binarys_problems(flowers):
    assert flashover.check(flowers) == []
    Path("bad/a").mkdir(parents=True)
    Path("bad/b").mkdir()
    Path("bad/a/0.png").write_bytes(b"\x89PNG")
    Path("bad/b/0.png").write_bytes((flowers / "daisy/00.png").read_bytes())
    problems = flashover.check("bad")
    assert problems[0]["kind"] == "unreadable"
    assert problems == printed("check", "bad")[0]["problems"]


def test_the_command_is_the_binarys(flowers):
    command = Path(sys.executable).with_name("flashover")
    for words in (["fit", flowers, *FLAGS, "--world-size=2", "--resume=auto", "--out=a"], ["fot"]):
        ours = subprocess.run([command, *words, "--json"], capture_output=True, text=True)
        if ours.returncode == 0:
            Path("a").rename("ours")
        theirs = binary(*words)
        assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert tensors("ours") == tensors("a")
    version = subprocess.check_output([command, "--version"], text=True)
    assert version.split() == ["flashover", flashover.__version__]
