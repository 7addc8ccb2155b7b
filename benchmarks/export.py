"""The fast export beside the live model, the default export, and that in onnxruntime.

python benchmarks/export.py [network ...]
"""

import logging
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch
from networks import SPIN_SECONDS
from published import NETWORKS, tensors
from shared import CPU, run_sections

import filtra_escnn
from filtra_escnn._lab.timing import seconds_per_call

THREADS, ROUNDS = (1, torch.get_num_threads()), 7
speeds: list[list[list[float]]] = []  # [network, threads, peer]


def in_onnxruntime(model: bytes, inputs: list[torch.Tensor], threads: int) -> Callable[[], list]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Only between calls.
    session = onnxruntime.InferenceSession(model, options)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feed)


def seconds(call: Callable[[], object]) -> float:
    """Once the last contender's threads are asleep, and this one's caches are warm."""
    time.sleep(SPIN_SECONDS)
    call()
    return statistics.median(seconds_per_call(call, CPU) for _ in range(3))


@torch.no_grad()
def measure(name: str) -> None:
    network = NETWORKS[name]
    with filtra_escnn.use_basis("filtra-smooth"):
        model = network(network.usual_host, network.fields).eval()
    examples = model.inputs(1, network.size)
    inputs = tensors(examples)
    quick, plain = (filtra_escnn.export(model, *examples, algorithm=a) for a in ("auto", "dense"))
    onnx = torch.onnx.export(plain, tuple(inputs), dynamo=True, verbose=False)
    own, by_threads = [], []
    for threads in THREADS:
        torch.set_num_threads(threads)
        theirs = in_onnxruntime(onnx.model_proto.SerializeToString(), inputs, threads)
        expected = list(map(torch.from_numpy, theirs()))
        torch.testing.assert_close(tensors(quick(*inputs)), expected, atol=1e-3, rtol=1e-3)
        calls = partial(quick, *inputs), partial(model, *examples), partial(plain, *inputs), theirs
        ours, *others = np.median([list(map(seconds, calls)) for _ in range(ROUNDS)], axis=0)
        own.append(f"{1e3 * ours:.2g}")
        by_threads.append([other / ours for other in others])
    speeds.append(by_threads)
    show(f"{name}, {' / '.join(own)} ms", np.array(by_threads))


def show(label: str, by_threads: np.ndarray) -> None:
    cells = (" / ".join(f"{ratio:.2f}×" for ratio in each) for each in by_threads.T)
    print(f"  {label:36}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    print("The fast export's speed on one image, on {} / {} threads, over".format(*THREADS))
    print("the live model, the default export, and that in onnxruntime")
    run_sections({name: partial(measure, name) for name in NETWORKS})
    show("geometric mean", np.exp(np.log(speeds).mean(axis=0)))
