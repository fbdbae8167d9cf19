import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import CLASSES, TINY, printed
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file, save_file

import flashover


@pytest.mark.parametrize("options", [{}, {"tta": True, "batch_size": 7, "threads": 1}])
def test_predictions_are_the_binarys(run, files, options):
    flags = [f"--{key}={value}" for key, value in options.items()]
    expected = np.zeros((len(files), 3), np.float32)
    lines = printed("predict", *files, "--weights", run.path, *flags)
    for row, line in zip(expected, lines, strict=True):
        for guess in line["top"]:
            row[guess["index"]] = guess["probability"]
    model = flashover.load(run.path, **options)
    assert model.classes == CLASSES
    assert_array_equal(model.predict(files), expected, strict=True)


def test_features_scores_and_exports_are_the_binarys(run, model, flowers, files):
    printed("embed", *files, "--weights", run.path, "-o", "a.npy")
    assert_array_equal(model.embed(files), np.load("a.npy"), strict=True)
    scores = printed("validate", flowers, "--weights", run.path, "--split=all")
    assert [model.validate(flowers, split="all")] == scores
    assert model.validate(flowers)["samples"] == 6
    printed("export", run.path, "-o", "b.onnx")
    assert model.export("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_paths_pil_images_and_arrays_mix_and_keep_their_order(run, files):
    model = flashover.load(run, batch_size=4)
    forms = [str, Image.open, lambda file: np.asfortranarray(Image.open(file)), os.fsencode]
    mixed = (forms[index % 4](file) for index, file in enumerate(files))
    assert_allclose(model.embed(mixed), model.embed(files), atol=1e-4)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("ignore_exif", [False, True])
def test_a_pil_image_is_read_as_its_file(run, mode, ignore_exif):
    pixels = np.random.default_rng(0).integers(0, 256, (19, 33, 4), np.uint8)
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(pixels).convert(mode).save("a.png", exif=exif)
    model = flashover.load(run, ignore_exif=ignore_exif)
    assert_array_equal(model.embed(Image.open("a.png")), model.embed("a.png"))


def test_one_image_a_stack_and_none_have_a_row_each(model, files):
    stack = np.zeros((5, 9, 7, 3), np.uint8)
    counts = [(files[0], 1), (stack, 5), (stack[0], 1), (stack[0, ..., 0], 1), ([], 0)]
    for images, count in [*counts, (np.array([str(files[0])] * 2), 2)]:
        assert model.predict(images).shape == (count, 3)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("nowhere.png", "nowhere.png"),
        (".", "is a folder"),
        (__file__, "test_model.py"),
        (np.zeros((8, 8, 3)), "image 1 has values of float64"),
        (np.zeros((3, 8, 8), np.uint8), r"the shape \[3, 8, 8\]"),
        (np.zeros((0, 8, 3), np.uint8), r"the shape \[0, 8, 3\]"),
        (Image.new("I;16", (8, 8)), "more than 8 bits"),
        (None, "is a NoneType"),
    ],
)
def test_a_bad_image_is_named(model, files, image, message):
    with pytest.raises(flashover.InputError, match=message):
        model.predict([files[0], image])


def test_a_skipped_file_keeps_its_row(run, files):
    rows = flashover.load(run, on_bad_image="skip").predict([files[0], __file__, files[1]])
    assert np.isnan(rows).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (None, {}, "no weights to load"),
        ("nowhere", {}, "nowhere"),
        (__file__, {}, "test_model.py"),
        (None, {"lr": 1}, "load has no use for --lr"),
    ],
)
def test_bad_weights_and_keywords_are_named(weights, options, message):
    with pytest.raises(flashover.InputError, match=message):
        flashover.load(weights, **options)


def test_another_tools_weights_keep_their_keywords_in_another_folder(model, flowers, files):
    state = load_file(model.export("own.safetensors"))
    save_file(state, "plain.safetensors")
    Path("names.txt").write_text("\n".join(CLASSES))
    options = {"arch": "smallnet", "image_size": 16, "batch_size": 5}
    plain = flashover.load("plain.safetensors", classes="names.txt", **options)
    os.mkdir("other")
    os.chdir("other")
    assert plain.validate(flowers)["samples"] == 60
    again = flashover.load(plain.export("again.safetensors"), batch_size=5)
    assert again.classes == CLASSES
    assert_array_equal(again.predict(files), plain.predict(files))


def test_a_backbone_gives_features_alone(model, files):
    state = load_file(model.export("own.safetensors"))
    save_file({k: v for k, v in state.items() if not k.startswith("fc.")}, "body.safetensors")
    backbone = flashover.load("body.safetensors", arch="smallnet", image_size=16)
    assert backbone.classes == []
    assert_array_equal(backbone.embed(files), model.embed(files))
    with pytest.raises(flashover.InputError, match="no head"):
        backbone.predict(files)


def test_weights_that_have_changed_are_not_scored_in_the_models_name(run, flowers):
    last = shutil.copytree(run.path, "a") + "/checkpoints/last.safetensors"
    model = flashover.load(last)
    flashover.fit(flowers, **{**TINY, "epochs": 3}, out="a", resume="auto")
    with pytest.raises(flashover.InputError, match="has changed"):
        model.validate(flowers)


def test_threads_and_forks_share_a_model(model, files):
    expected = model.predict(files)
    with ThreadPoolExecutor(3) as pool:
        for rows in pool.map(model.predict, [files] * 6):
            assert_array_equal(rows, expected)
    fork = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.predict(files), expected), daemon=True
    )
    fork.start()
    fork.join(300)
    assert fork.exitcode == 0


def test_predict_releases_the_gil_and_hears_ctrl_c(run, files):
    # Opening a pipe waits for its other end. The first shows that the engine is at work, and the
    # second holds it there.
    pipes = [Path("first.jpg").absolute(), Path("second.jpg").absolute()]
    for pipe in pipes:
        os.mkfifo(pipe)
    model = flashover.load(run, on_bad_image="skip")

    def interrupt():
        pipes[0].write_bytes(b"")
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        model.predict(pipes)
    signal.signal(signal.SIGINT, earlier)
    thread.join()
    pipes[1].write_bytes(b"")
    assert model.predict(files[0]).shape == (1, 3)


def test_running_out_of_memory_is_an_exception(run):
    script = """
import resource, sys, numpy, flashover
model = flashover.load(sys.argv[1], image_size=8192, threads=2)
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
try:
    model.predict(numpy.zeros((2, 8, 8, 3), "uint8"))
except MemoryError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script, run.path], text=True)
    assert "run out of memory" in output
