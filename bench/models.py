"""Real pretrained models, side by side: `python bench/models.py [pattern]`.

Each contestant runs alone in its own process, with an empty kernel cache. "ready" is the time from the loaded
checkpoint, or the ONNX file, to the first result. "error" is relative to the largest output of eager PyTorch.
Needs torch, transformers, huggingface_hub, onnx, onnxscript and onnxruntime.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from harness import environment, failure, run_worker, send, time_calls


class Case(NamedTuple):
    module: Callable  # gives the torch module, which returns one tensor
    inputs: Callable  # gives the NumPy inputs
    onnx_file: Callable  # gives the path of the same model in ONNX
    dynamic_axes: tuple = ()  # of every input, for torch.export


def first_output(model, *names):
    """A Hugging Face model as a module that takes the inputs `names` by position and returns one tensor."""
    import torch

    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(names, tensors)))[0]

    return Wrapped().eval()


def minilm(batch, length):
    def module():
        from transformers import AutoModel

        model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        return first_output(model, "input_ids", "attention_mask", "token_type_ids")

    def inputs():
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        mask = np.ones_like(ids)
        mask[-1, -3:] = 0
        return [ids, mask, np.zeros_like(ids)]

    def onnx_file():
        from huggingface_hub import hf_hub_download

        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    return Case(module, inputs, onnx_file, (0, 1))


def converted(name, module, inputs):
    """An `onnx_file` for a model that has none on the hub. PyTorch writes it once, with static shapes."""

    def onnx_file():
        path = platformdirs.user_cache_path("tilewright-bench", ensure_exists=True) / f"{name}.onnx"
        if not path.exists():
            import torch

            torch.onnx.export(module(), tuple(map(torch.from_numpy, inputs())), path, verbose=False)
        return path

    return onnx_file


def resnet(batch):
    def module():
        from transformers import AutoModelForImageClassification

        return first_output(AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"), "pixel_values")

    def inputs():
        return [np.random.default_rng(0).standard_normal((batch, 3, 224, 224), "float32")]

    return Case(module, inputs, converted(f"resnet-50-{batch}", module, inputs))


def distilgpt2(length):
    def module():
        from transformers import AutoModelForCausalLM

        return first_output(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False), "input_ids")

    def inputs():
        return [np.random.default_rng(0).integers(0, 50000, (1, length))]

    return Case(module, inputs, converted(f"distilgpt2-{length}", module, inputs))


CASES = {f"MiniLM-L6 {batch}x{length}": minilm(batch, length) for batch, length in ((1, 16), (1, 128), (8, 64))}
CASES |= {"ResNet-50 1x224x224": resnet(1), "distilgpt2 1x16": distilgpt2(16), "distilgpt2 1x128": distilgpt2(128)}


# A contestant loads what it starts from, and gives a function that makes the callable.


def through_torch(convert):
    """The contestant that runs `convert(module, case)` on torch tensors."""

    def contestant(case):
        import torch

        def prepare():
            model = convert(module, case)
            return lambda *arrays: model(*map(torch.from_numpy, arrays)).numpy()

        torch.set_grad_enabled(False)
        module = case.module()
        return prepare

    return contestant


def exported(module, case):
    import torch

    from topi.frontend import from_exported_program

    # An example of size 1 would make its axis static.
    repeats = [1 + (axis in case.dynamic_axes) for axis in range(case.inputs()[0].ndim)]
    examples = tuple(torch.from_numpy(array).repeat(repeats) for array in case.inputs())
    axes = dict.fromkeys(case.dynamic_axes, torch.export.Dim.DYNAMIC)
    return from_exported_program(torch.export.export(module, examples, dynamic_shapes=[(axes,) * len(examples)]))


def compiled(module, case):
    import torch

    return torch.compile(module, backend="tilewright", fullgraph=True)


def onnx_runtime(case):
    import onnxruntime

    def prepare():
        session = onnxruntime.InferenceSession(path)
        names = [each.name for each in session.get_inputs()]
        return lambda *arrays: session.run(None, dict(zip(names, arrays)))[0]

    path = case.onnx_file()
    return prepare


def tilewright_onnx(case):
    from topi.frontend import from_onnx

    def prepare():
        model = from_onnx(path)
        return lambda *arrays: model(*arrays)[0]

    path = case.onnx_file()
    return prepare


CONTESTANTS = {
    "eager PyTorch": through_torch(lambda module, case: module),
    "ONNX Runtime": onnx_runtime,
    "tilewright, ONNX": tilewright_onnx,
    "tilewright, torch.export": through_torch(exported),
    "tilewright, torch.compile": through_torch(compiled),
}


def work(contestant, name, scratch, seconds):
    case = CASES[name]
    try:
        prepare, inputs = CONTESTANTS[contestant](case), case.inputs()
        start = time.perf_counter()
        run = prepare()
        result = run(*inputs)
        ready = time.perf_counter() - start
        np.save(Path(scratch) / f"{contestant}.npy", result)
        send(name, {"ready": ready, "samples": time_calls(run, inputs, seconds, 5)})
    except Exception as error:
        send(name, failure(error))


def compare(name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        for contestant in CONTESTANTS:
            arguments = [name, "--worker", contestant, "--scratch", scratch, "--seconds", str(seconds)]
            env = environment(f"{scratch}/{contestant}") | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
            row = run_worker(__file__, arguments, env).get(name, {"error": "the process died"})
            if "error" in row:
                print(f"| {name} | {contestant} | {row['error']} | | | |", flush=True)
                continue
            got, reference = np.load(f"{scratch}/{contestant}.npy"), Path(scratch) / "eager PyTorch.npy"
            want = np.load(reference) if reference.exists() else got * np.nan
            error, times = np.abs(got - want).max() / np.abs(want).max(), row["samples"]
            figures = f"{statistics.median(times) * 1e3:.2f} | {min(times) * 1e3:.2f} | {row['ready']:.2f}"
            print(f"| {name} | {contestant} | {figures} | {error:.1e} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the models to run")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each contestant")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.worker, options.pattern, options.scratch, options.seconds)
        return
    print("| model | contestant | median, ms | best, ms | ready, s | error |\n" + "| --- " * 6 + "|")
    for name in filter(re.compile(options.pattern).search, CASES):
        compare(name, options.seconds)


if __name__ == "__main__":
    main()
