"""A nonlinearity that samples each field, as `FourierELU` does: y = back · activation(there · x).

The samples stay in registers, where torch would write them out and read them twice.
"""

from collections.abc import Callable
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from .._jit import runtime
from .._jit.flat import vectors
from .._jit.language import Floats, Int, Record, Vector, kernel, loop, multiply_add, where, zeros
from .._jit.program import Program, Span, Step
from .channelwise_kernel import activated
from .stage import Places, Planned, Stage
from .suitable import can_take, holds_floats, is_large_nchw, prepared

ACTIVATIONS = (F.relu, "relu"), (F.relu_, "relu"), (F.elu, "elu"), (F.elu_, "elu")


class _Job(Record):
    fields: Int  # In the whole batch.
    tasks: Int
    pixels: Int
    samples: Int


@kernel
def _sampled(
    job: _Job,
    task: Int,
    scratch: Floats,
    x: Floats,
    there: Floats,
    back: Floats,
    result: Floats,
    gradient: Floats,
    *,
    sizes: tuple[int, int],
    activation: str,
    adjoint: bool,
) -> None:
    """The result is y, or with `adjoint` the gradient of x from that of y."""
    pixels, samples, (inputs, outputs) = job.pixels, job.samples, sizes
    for field in loop(job.fields * task // job.tasks, job.fields * (task + 1) // job.tasks):
        for start, mask in vectors(pixels):
            sources, given, targets = (
                [floats + (field * size + c) * pixels + start for c in range(size)]
                for floats, size in ((x, inputs), (gradient, outputs), (result, sizes[not adjoint]))
            )
            channels = [place.load(mask=mask) for place in sources]
            gradients = [place.load(mask=mask) for place in given] if adjoint else []
            sums = [zeros()] * len(targets)
            for n in loop(0, samples, carrying=sums):
                row = [there[n * inputs + c] for c in range(inputs)]
                column = [back[c * samples + n] for c in range(outputs)]
                sample = _dot(channels, row)
                value = activated(sample, activation)
                if adjoint:
                    change = _dot(gradients, column)
                    below = change * (value + 1) if activation == "elu" else 0
                    value = where(sample <= 0, below, change)
                for c, factor in enumerate(row if adjoint else column):
                    sums[c] = multiply_add(value, factor, sums[c])
            for place, total in zip(targets, sums, strict=True):
                place.store(total, mask)


def _dot(values: list[Vector], factors: list[Vector]) -> Vector:
    total = values[0] * factors[0]
    for value, factor in zip(values[1:], factors[1:], strict=True):
        total = multiply_add(value, factor, total)
    return total


def _step(
    shape: torch.Size, there: torch.Size, back: torch.Size, activation: str, spans: list[Span]
) -> Step:
    """With a fifth span, for the gradient of y, it is the adjoint."""
    fields, pixels = shape[0] * shape[1] // there[1], shape[2:].numel()
    threads = runtime.threads_for(4 * fields * pixels * back[1])
    job = _Job.of(fields=fields, tasks=threads, pixels=pixels, samples=back[1])
    code = _sampled.compile(
        runtime.TARGET, sizes=(there[1], back[0]), activation=activation, adjoint=len(spans) == 5
    )
    return Step(code, job, threads, threads, spans)


def _fits(shape: torch.Size, there: torch.Size, back: torch.Size) -> bool:
    are_matrices = len(there) == len(back) == 2 and there[0] == back[1]
    return are_matrices and len(shape) > 2 and shape[1] % there[1] == 0


def _output_shape(shape: torch.Size, there: torch.Size, back: torch.Size) -> torch.Size:
    return torch.Size([shape[0], shape[1] // there[1] * back[0], *shape[2:]])


def _by_torch(x: Tensor, there: Tensor, back: Tensor, activation: str) -> Tensor:
    fields = x.flatten(2).unflatten(1, (x.shape[1] // there.shape[1], there.shape[1]))
    y = back @ getattr(F, activation)(there @ fields)
    return y.flatten(1, 2).unflatten(2, x.shape[2:])


def covers(x: Tensor, there: Tensor, back: Tensor) -> bool:
    def is_worth_it(x: Tensor) -> bool:
        are_fixed = all(holds_floats(m) and not m.requires_grad for m in (there, back))
        if not (is_large_nchw(x) and are_fixed and _fits(x.shape, there.shape, back.shape)):
            return False
        return there.shape[1] + back.shape[0] <= runtime.TARGET.registers

    return can_take(x, is_worth_it) and not torch.is_autocast_enabled("cpu")


def sampled(x: Tensor, there: Tensor, back: Tensor, activation: str) -> Tensor:
    """For tensors that it covers."""
    matrices = there.contiguous(), back.contiguous()
    if x.requires_grad and torch.is_grad_enabled():
        # The hosts do not keep the input, so their callers may overwrite it.
        return _Sampled.apply(x.clone(), *matrices, activation)
    return _run(x, *matrices, activation)


@prepared
def _program(
    shape: torch.Size, there: torch.Size, back: torch.Size, activation: str, adjoint: bool
) -> tuple[torch.Size, Program]:
    y = _output_shape(shape, there, back)
    shapes = (shape, there, back, shape, y) if adjoint else (shape, there, back, y)
    spans = [Span(tensor, each.numel()) for tensor, each in enumerate(shapes)]
    return shapes[3], Program(runtime.TARGET, [_step(shape, there, back, activation, spans)], 5)


def _run(
    x: Tensor, there: Tensor, back: Tensor, activation: str, gradient: Tensor | None = None
) -> Tensor:
    shape, program = _program(x.shape, there.shape, back.shape, activation, gradient is not None)
    runtime.run("sampled", program, x, there, back, result := x.new_empty(shape), gradient)
    return result


class _SampledContext(Protocol):
    save_for_backward: Callable[..., None]
    saved_tensors: tuple[Tensor, Tensor, Tensor]
    activation: str


class _Sampled(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _SampledContext, x: Tensor, there: Tensor, back: Tensor, activation: str
    ) -> Tensor:
        ctx.save_for_backward(x, there, back)
        ctx.activation = activation
        return _run(x, there, back, activation)

    @staticmethod
    def backward(ctx: _SampledContext, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (x, there, back), records = ctx.saved_tensors, torch.is_grad_enabled()
        if not records and can_take(gradient, lambda _: True):
            return _run(x, there, back, ctx.activation, gradient.contiguous()), None, None, None
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            y = _by_torch(x, there, back, ctx.activation)
        return torch.autograd.grad(y, x, gradient, create_graph=records)[0], None, None, None


class SampledActivation(Stage):
    """The same in a fast export."""

    def __init__(self, there: Tensor, back: Tensor, activation: str) -> None:
        super().__init__()
        self.there, self.back = (Parameter(m.contiguous().clone(), False) for m in (there, back))
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return _by_torch(x, self.there, self.back, self.activation)

    def plan(self, *shapes: torch.Size) -> Planned | None:
        (shape,), there, back = shapes, self.there.shape, self.back.shape
        if not _fits(shape, there, back):
            return None

        def steps(at: Places) -> list[Step]:
            spans = [*at.inputs, *at.constants, at.output]
            return [_step(shape, there, back, self.activation, spans)]

        y = _output_shape(shape, there, back)
        return Planned(y, steps, lambda: self.constants(there, back))

    def extra_repr(self) -> str:
        return f"samples={len(self.there)}, activation={self.activation!r}"
