"""The work that gpu.py times, each contender in a process of its own.

The stock process runs this file too, so the package is imported only inside functions.
"""

import contextlib
import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from networks import STOCK
from published import NETWORKS, training_step

Call = Callable[[], object]
FORMATS = torch.contiguous_format, torch.channels_last


class Setting(NamedTuple):
    device: str
    batch: int  # Of a single layer or module. Each network has its own.

    @property
    def is_rehearsal(self) -> bool:
        return self.device == "cpu"


class Work(NamedTuple):
    calls: list[Call]  # Ways to do one thing, of which the fastest counts. NCHW is the first.
    remark: str = ""


prepared: list[Call] = []
# cuDNN chooses its kernels by timing them in a first call, so that needs the card to itself.
card: contextlib.AbstractContextManager = contextlib.nullcontext()


def start(contender: str, lock: contextlib.AbstractContextManager) -> None:
    global card
    card = lock
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = True
    if contender == STOCK:
        from escnn.group import _numerical

        _numerical.randomized_svd = None  # With scikit-learn's, escnn cannot build a D_N layer.


def prepare(make: Callable[..., Work], contender: str, setting: Setting) -> tuple[int, str]:
    """Build the work and run it once. Returns the number of its calls, and its remark."""
    prepared.clear()
    torch.cuda.empty_cache()  # The other processes may need the memory.
    torch.manual_seed(0)
    basis = contextlib.nullcontext()
    if contender != STOCK:
        import filtra_escnn

        basis = filtra_escnn.use_basis(contender)
    with basis:
        work = make(contender, setting)
    if contender == STOCK and "filtra_escnn" in sys.modules:
        raise RuntimeError("the stock process has imported filtra_escnn")
    prepared.extend(work.calls)
    with card:
        for index in range(len(prepared)):
            run(index, 1, setting.device)
    return len(prepared), work.remark


def run(index: int, repeats: int, device: str) -> None:
    for _ in range(repeats):
        prepared[index]()
    torch.get_device_module(device).synchronize()


def network(name: str, mode: str, scale: int, contender: str, setting: Setting) -> Work:
    """A training step. The stock host reads from the card as it goes, so it is always eager."""
    cls = NETWORKS[name]
    fields, batch, size = cls.fields, scale * cls.batch, cls.size
    if setting.is_rehearsal:
        fields, batch, size = 1, 2, cls.small_size
    model = cls(cls.usual_host, fields, levels=2 if setting.is_rehearsal else None)
    optimiser = torch.optim.SGD(model.to(setting.device).parameters(), 1e-6)
    inputs = model.inputs(batch, size, device=setting.device)
    if mode == "compiled" and contender != STOCK:
        torch.compiler.reset()
        model.compile(fullgraph=True, backend="eager" if setting.is_rehearsal else "inductor")
    step = partial(training_step, model, optimiser, inputs)
    is_captured = mode == "captured" and contender != STOCK and not setting.is_rehearsal
    return Work([captured(step) if is_captured else step])


def captured(step: Call) -> Call:
    torch.cuda.synchronize()
    with card, torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return lambda keeps_its_tensors=step: graph.replay()


def regular_fields(group: str, channels: int):
    from escnn import gspaces

    space = {"C": gspaces.rot2dOnR2, "D": gspaces.flipRot2dOnR2}[group[0]](int(group[1:]))
    return space.type(*[space.regular_repr] * (channels // space.fibergroup.order()))


def convolution(group: str, channels: int, device: str) -> torch.nn.Module:
    """Its weights are drawn directly: escnn's initialiser takes longer than the measurements."""
    from escnn import nn

    fields = regular_fields(group, channels)
    layer = nn.R2Conv(fields, fields, 3, padding=1, initialize=False)
    torch.nn.init.normal_(layer.weights, std=(9 * channels) ** -0.5)
    return layer.to(device)


def step(module: torch.nn.Module, x: torch.Tensor) -> Call:
    """Forward and backward, under autocast unless x is float32."""
    # Listed once: to list its parameters, a stock layer copies its basis to the CPU.
    sources = [x.requires_grad_(), *(p for p in module.parameters() if p.requires_grad)]

    def call() -> None:
        with torch.autocast(x.device.type, x.dtype, enabled=x.dtype != torch.float32):
            y = module(module.in_type(x)).tensor
        torch.autograd.grad(y, sources, y.detach())

    return call


def in_each_format(module: torch.nn.Module, x: torch.Tensor) -> list[Call]:
    return [step(module, x.clone(memory_format=f)) for f in FORMATS]


def fourier(
    group: str, channels: int, side: int, dtype: torch.dtype, contender: str, setting: Setting
) -> Work:
    layer = convolution(group, channels, setting.device)
    x = torch.randn(setting.batch, channels, side, side, device=setting.device, dtype=dtype)
    if contender == STOCK:
        return Work(in_each_format(layer, x))
    from filtra_escnn._lab.compare.fourier import agreement

    dense = copy.deepcopy(layer)
    # A bare checkout has no CPU kernel.
    dense.algorithm, layer.algorithm = "dense", "auto" if setting.is_rehearsal else "fourier"
    with card, torch.autocast(setting.device, dtype, enabled=dtype != torch.float32):
        checked = agreement(layer, dense, x)
    if not checked["agrees"]:
        raise ArithmeticError(f"WRONG results: {checked['gap']:.1g} from the dense convolution's")
    return Work(in_each_format(layer, x), f"gap {checked['gap']:.0e}")


def expansion(group: str, channels: int, contender: str, setting: Setting) -> Work:
    layer = convolution(group, channels, setting.device)

    def expand() -> None:
        kernel = layer.expand_parameters()[0]
        torch.autograd.grad(kernel, layer.weights, kernel.detach())

    return Work([expand])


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

    built = getattr(nn, name)(regular_fields("C8", channels), *MODULES[name]).to(setting.device)
    x = torch.randn(setting.batch, channels, side, side, device=setting.device)
    return Work([step(built, x)])
