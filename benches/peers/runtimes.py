"""ONNX Runtime and OpenVINO on PyTorch's own export of a model.

Both get fixed shapes, f32 and the given threads, and are set up for the least latency.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

Step = Callable[[], object]


def onnx_runtime(model: Path, images: torch.Tensor, threads: int) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    inputs = {session.get_inputs()[0].name: images.numpy()}
    return lambda: session.run(None, inputs)


def open_vino(model: Path, images: torch.Tensor, threads: int) -> Step:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        # Or it would take one thread where a virtual machine's two share a core.
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    array = images.numpy()
    return lambda: request.infer(array, share_inputs=True, share_outputs=True)


RUNTIMES = {"onnxruntime": onnx_runtime, "openvino": open_vino}


def runtime_step(name: str, model: torch.nn.Module, images: torch.Tensor, threads: int) -> Step:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, (images,), path, external_data=False, verbose=False)
        return RUNTIMES[name](path, images, threads)
