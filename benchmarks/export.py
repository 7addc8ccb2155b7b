"""The fast export beside the live model, the default export, and that in two other runtimes.

pip install --no-deps openvino  # Its dependencies would bring a package for telemetry.
python benchmarks/export.py [network ...]
"""

import io
import logging
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import openvino
import torch
from networks import SPIN_SECONDS
from published import NETWORKS, Network, ResidualUNet, tensors
from shared import CPU, run_sections

import filtra_escnn
from filtra_escnn._lab.timing import seconds_per_call

THREADS, ROUNDS = (1, 2), 15
PEERS = "live model", "default export", "onnxruntime", "OpenVINO, float32", "OpenVINO, default"
COLUMNS = *PEERS, "quicker in float32"
speeds: dict[str, np.ndarray] = {}  # Each is [threads, column].


class NarrowUNet(ResidualUNet):
    """It has 16, 32 and 64 channels."""

    group, fields = "C8", 2


CASES = {name: (network, network.size) for name, network in NETWORKS.items()}
CASES |= {f"c8-unet-{size}": (NarrowUNet, size) for size in (64, 768)}


def in_onnxruntime(model: bytes, inputs: list[torch.Tensor], threads: int) -> Callable[[], list]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Only between calls.
    session = onnxruntime.InferenceSession(model, options)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feed)


def in_openvino(
    model: bytes, inputs: list[torch.Tensor], threads: int, **settings: str
) -> Callable[[], list]:
    core = openvino.Core()
    # Pinning would tie this thread to one core, for the other contenders too.
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False, **settings}
    request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()
    feed = [x.numpy() for x in inputs]
    return lambda: list(request.infer(feed, share_inputs=True).values())


def seconds(call: Callable[[], object]) -> float:
    """Once the last contender's threads are asleep, and this one's caches are warm."""
    time.sleep(SPIN_SECONDS)
    call()
    return statistics.median(seconds_per_call(call, CPU) for _ in range(3))


def saved_bytes(thing: object) -> int:
    torch.save(thing, file := io.BytesIO())
    return file.tell()


@torch.no_grad()
def measure(name: str, network: type[Network], size: int) -> None:
    with filtra_escnn.use_basis("filtra-smooth"):
        model = network(network.usual_host, network.fields).eval()
    examples = model.inputs(1, size)
    inputs = tensors(examples)
    quick, plain = (filtra_escnn.export(model, *examples, algorithm=a) for a in ("auto", "dense"))
    program = torch.onnx.export(plain, tuple(inputs), dynamo=True, verbose=False)
    onnx, outputs = program.model_proto.SerializeToString(), tensors(quick(*inputs))
    own, by_threads = [], []
    for threads in THREADS:
        torch.set_num_threads(threads)
        exact = [
            in_onnxruntime(onnx, inputs, threads),
            in_openvino(onnx, inputs, threads, INFERENCE_PRECISION_HINT="f32"),
        ]
        for runtime in exact:
            found = list(map(torch.from_numpy, runtime()))
            torch.testing.assert_close(outputs, found, atol=1e-3, rtol=1e-3)
        rounded = in_openvino(onnx, inputs, threads)
        calls = partial(quick, *inputs), partial(model, *examples), partial(plain, *inputs)
        rounds = [list(map(seconds, [*calls, *exact, rounded])) for _ in range(ROUNDS)]
        ours, *others = np.median(rounds, axis=0)
        own.append(f"{1e3 * ours:.3g}")
        by_threads.append([other / ours for other in (*others, min(others[2:4]))])
    error = max(
        (y - z).norm() / y.norm()
        for y, z in zip(outputs, map(torch.tensor, rounded()), strict=True)
    )
    file = saved_bytes(quick) / saved_bytes(model.state_dict())
    speeds[name] = np.array(by_threads)
    show(f"{name}, {' / '.join(own)} ms", speeds[name], f"{error:>10.2%}{file:>8.2f}×")


def show(label: str, by_threads: np.ndarray, rest: str = "") -> None:
    cells = (" / ".join(f"{ratio:.2f}×" for ratio in each) for each in by_threads.T)
    print(f"{label:36}" + "".join(f"{cell:>20}" for cell in cells) + rest, flush=True)


if __name__ == "__main__":
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    print(
        "The fast export's speed on one image, on {} / {} threads, over each other way.".format(
            *THREADS
        )
    )
    print("Then the error of OpenVINO's default precision, and the file over the checkpoint.")
    print(" " * 36 + "".join(f"{column:>20}" for column in COLUMNS) + f"{'error':>10}{'file':>9}")
    run_sections({name: partial(measure, name, *case) for name, case in CASES.items()})
    if published := [speeds[name] for name in NETWORKS if name in speeds]:
        show("geometric mean of the published", np.exp(np.log(published).mean(axis=0)))
        show("the least of them", np.min(published, axis=0))
