"""The work that gpu.py times, each contender in a process of its own.

The stock process runs this file too, so the package is imported only inside functions.
"""

import contextlib
import copy
import gc
import importlib
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from networks import STOCK
from published import EVERY_NETWORK, tensors, training_step
from rehearsal import graphs_on_the_cpu

Call = Callable[[], object]
FORMATS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}
WARM_UP = 3  # Steps. torch.compile records its CUDA graph in the second.


class Setting(NamedTuple):
    device: str
    batch: int  # Of a single layer or module. Each network has its own.

    @property
    def is_rehearsal(self) -> bool:
        return self.device == "cpu"


class Shape(NamedTuple):
    """Of a network and its input."""

    fields: int
    batch: int
    size: int
    dtype: torch.dtype = torch.float32


class Work(NamedTuple):
    calls: dict[str, Call]  # Ways to do one thing, of which the fastest counts. The usual is first.
    remark: str = ""


prepared: list[Call] = []
# cuDNN chooses its kernels by timing them in a first call, so that needs the card to itself.
card: contextlib.AbstractContextManager = contextlib.nullcontext()


def start(contender: str, lock: contextlib.AbstractContextManager) -> None:
    global card
    card = lock
    for host in "escnn", "e2cnn":
        importlib.import_module(f"{host}.nn.init").generalized_he_init = quick_start
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
    if contender == STOCK:
        from escnn.group import _numerical

        _numerical.randomized_svd = None  # With scikit-learn's, escnn cannot build a D_N layer.


def quick_start(weights: torch.Tensor, expansion: torch.nn.Module, **options: object) -> None:
    """The hosts' initialiser, which this stands for, takes minutes on a wide network."""
    weights.normal_(std=(expansion._output_size / len(weights)) ** 0.5)


def prepare(make: Callable[..., Work], contender: str, setting: Setting) -> tuple[list[str], str]:
    """Build the work and run it once. Returns the names of its calls, and its remark."""
    prepared.clear()
    torch.compiler.reset()
    gc.collect()  # A graph's memory is held in cycles.
    torch.cuda.empty_cache()  # The other processes may need the memory.
    torch.manual_seed(0)
    with graphs_on_the_cpu() if setting.is_rehearsal else contextlib.nullcontext():
        work = make(contender, setting)
    if contender == STOCK and "filtra_escnn" in sys.modules:
        raise RuntimeError("the stock process has imported filtra_escnn")
    prepared.extend(work.calls.values())
    with card:
        for index in range(len(prepared)):
            run(index, 1, setting.device)
    return list(work.calls), work.remark


def building(contender: str, algorithm: str | None = None) -> contextlib.AbstractContextManager:
    if contender == STOCK:
        return contextlib.nullcontext()
    import filtra_escnn

    return filtra_escnn.use_basis(contender, algorithm=algorithm)


def run(index: int, repeats: int, device: str) -> None:
    for _ in range(repeats):
        prepared[index]()
    torch.get_device_module(device).synchronize()


class OnTensors(torch.nn.Module):
    """A network on plain tensors, since stock's geometric ones cannot enter or leave a graph."""

    def __init__(self, model: torch.nn.Module, inputs: tuple, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.dtype = model, dtype
        self.types = [None if isinstance(x, torch.Tensor) else x.type for x in inputs]

    def forward(self, *values: torch.Tensor) -> list[torch.Tensor]:
        pairs = zip(values, self.types, strict=True)
        inputs = [x if fields is None else self.model.geometric(x, fields) for x, fields in pairs]
        is_mixed = self.dtype != torch.float32
        with torch.autocast(values[0].device.type, self.dtype, is_mixed, cache_enabled=False):
            return tensors(self.model(*inputs))


def network(name: str, recipe: str, shape: Shape, contender: str, setting: Setting) -> Work:
    """A training step. Stock has the better of the recipe, where that works, and an eager step."""
    cls = EVERY_NETWORK[name]
    is_small = (shape.fields, shape.batch) == (cls.fields, cls.batch)
    if setting.is_rehearsal:
        shape = Shape(1, 2, cls.small_size, shape.dtype)
    # A small network would compile the kernel for each layer, only to find it slower. A wide one
    # is on escnn, because e2cnn takes minutes to name its weights.
    host, algorithm = (cls.usual_host, "dense") if is_small else ("escnn", None)
    with building(contender, algorithm):
        model = cls(host, shape.fields, levels=2 if setting.is_rehearsal else None)
    optimiser = torch.optim.SGD(model.to(setting.device).parameters(), 1e-6)
    inputs = model.inputs(shape.batch, shape.size, device=setting.device)
    values = tuple(tensors(inputs))
    eager = partial(training_step, OnTensors(model, inputs, shape.dtype), optimiser, values)
    if recipe == "eager":
        return Work({recipe: eager})
    with card:
        eager()
    own = partial(RECIPES[recipe], OnTensors(model, inputs, shape.dtype), optimiser, values)
    if contender != STOCK:
        return Work({recipe: own()})
    try:
        return Work({"eager": eager, recipe: own()})
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:80]
        return Work({"eager": eager}, f"(eager; {recipe} fails: {reason})")


def compiled(mode: str, model: OnTensors, optimiser: torch.optim.Optimizer, inputs: tuple) -> Call:
    options = {"backend": "eager"} if inputs[0].is_cpu else {"mode": mode}
    # Stock's graph may break wherever it has to.
    graph = torch.compile(model, fullgraph="filtra_escnn" in sys.modules, **options)
    for _ in range(WARM_UP):
        training_step(graph, optimiser, inputs)
    return partial(training_step, graph, optimiser, inputs)


def graphed(model: OnTensors, optimiser: torch.optim.Optimizer, inputs: tuple) -> Call:
    with card:
        require_no_waiting(partial(training_step, model, optimiser, inputs))
        graph = torch.cuda.make_graphed_callables(model, inputs)
    return partial(training_step, graph, optimiser, inputs)


def captured(model: OnTensors, optimiser: torch.optim.Optimizer, inputs: tuple) -> Call:
    step = partial(training_step, model, optimiser, inputs)
    torch.cuda.synchronize()
    with card, torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP):
            require_no_waiting(step)
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return lambda keeps_its_tensors=step: graph.replay()


def require_no_waiting(step: Call) -> None:
    """A step that waits for the card would fail in a capture, and spoil the process too."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


RECIPES = {
    "compiled": partial(compiled, "default"),
    "reduce-overhead": partial(compiled, "reduce-overhead"),
    "graphed": graphed,
    "captured": captured,
}


def regular_fields(group: str, channels: int):
    from escnn import gspaces

    space = {"C": gspaces.rot2dOnR2, "D": gspaces.flipRot2dOnR2}[group[0]](int(group[1:]))
    return space.type(*[space.regular_repr] * (channels // space.fibergroup.order()))


def convolution(group: str, channels: int, contender: str, device: str) -> torch.nn.Module:
    from escnn import nn

    fields = regular_fields(group, channels)
    with building(contender):
        return nn.R2Conv(fields, fields, 3, padding=1).to(device)


def step(module: torch.nn.Module, x: torch.Tensor) -> Call:
    """Forward and backward, under autocast unless x is float32."""
    # Listed once: to list its parameters, a stock layer copies its basis to the CPU.
    sources = [x.requires_grad_(), *(p for p in module.parameters() if p.requires_grad)]

    def call() -> None:
        with torch.autocast(x.device.type, x.dtype, enabled=x.dtype != torch.float32):
            y = module(module.in_type(x)).tensor
        torch.autograd.grad(y, sources, y.detach())

    return call


def in_each_format(module: torch.nn.Module, x: torch.Tensor) -> dict[str, Call]:
    return {name: step(module, x.clone(memory_format=f)) for name, f in FORMATS.items()}


def agreement(fourier: torch.nn.Module, dense: torch.nn.Module, x: torch.Tensor) -> dict:
    """Of the output and every gradient, each relative to its largest entry."""
    from filtra_escnn._conv.fastest import TOLERANCES, largest_gap

    x, results = x.detach().requires_grad_(), []
    for layer in dense, fourier:
        y = layer(layer.in_type(x)).tensor
        upstream = results[0][0] if results else y.detach()
        results.append((y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], upstream)))
    gap = largest_gap(results[1], results[0])
    return {"gap": gap, "agrees": gap <= TOLERANCES[y.dtype]}


def fourier(
    group: str, channels: int, side: int, dtype: torch.dtype, contender: str, setting: Setting
) -> Work:
    layer = convolution(group, channels, contender, setting.device)
    x = torch.randn(setting.batch, channels, side, side, device=setting.device, dtype=dtype)
    if contender == STOCK:
        return Work(in_each_format(layer, x))
    dense = copy.deepcopy(layer)
    # A bare checkout has no CPU kernel.
    dense.algorithm, layer.algorithm = "dense", "auto" if setting.is_rehearsal else "fourier"
    with card, torch.autocast(setting.device, dtype, enabled=dtype != torch.float32):
        checked = agreement(layer, dense, x)
    if not checked["agrees"]:
        raise ArithmeticError(f"WRONG results: {checked['gap']:.1g} from the dense convolution's")
    return Work(in_each_format(layer, x), f"gap {checked['gap']:.0e}")


def passes(
    group: str, channels: int, side: int, dtype: torch.dtype, contender: str, setting: Setting
) -> Work:
    """The same layer, with the longest kernels of a step on channels-last as its remark."""
    calls = fourier(group, channels, side, dtype, contender, setting).calls
    with card:
        calls["channels-last"]()
        with torch.profiler.profile() as profile:
            calls["channels-last"]()
            torch.get_device_module(setting.device).synchronize()
    microseconds = Counter[str]()
    for event in profile.events():
        if event.device_type.name.lower() == setting.device:
            microseconds[event.name[:50]] += event.time_range.elapsed_us()
    lines = [f"\n    {time:7.0f} µs  {name}" for name, time in microseconds.most_common(10)]
    return Work(calls, "".join(lines) + "\n")


def expansion(group: str, channels: int, contender: str, setting: Setting) -> Work:
    layer = convolution(group, channels, contender, setting.device)

    def expand() -> None:
        kernel = layer.expand_parameters()[0]
        torch.autograd.grad(kernel, layer.weights, kernel.detach())

    return Work({"eager": expand})


# name → the arguments after the field type
MODULES = {
    "InnerBatchNorm": (),
    "GroupPooling": (),
    "PointwiseMaxPool": (3, 2, 1),
    "PointwiseMaxPoolAntialiased": (2,),
    "IIDBatchNorm2d": (),
    "NormNonLinearity": (),
    "NormPool": (),
    "FieldDropout": (),
}


def module(name: str, channels: int, side: int, contender: str, setting: Setting) -> Work:
    from escnn import nn

    with building(contender):
        built = getattr(nn, name)(regular_fields("C8", channels), *MODULES[name]).to(setting.device)
    x = torch.randn(setting.batch, channels, side, side, device=setting.device)
    return Work({"eager": step(built, x)})
