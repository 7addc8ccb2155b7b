"""The three torch.library operators, with their derivatives and batching rules.

They are the three partial derivatives of one trilinear form, <grad, conv(x, rows)>, so the
derivatives of each are the other two. Another device only has to supply a Backend.
"""

from collections.abc import Callable
from types import ModuleType
from typing import ClassVar, Protocol, cast

import torch
import wrapt
from torch import Tensor

from .._torch import is_eager, is_ordinary, transforms_are_active
from . import problem
from .backend import Backend
from .cpu import Cpu
from .cuda import Cuda

LIBRARY = torch.library.Library("filtra_escnn", "FRAGMENT")
CPU, CUDA = Cpu(), Cuda()
Operator = Callable[..., Tensor]
Pose = Callable[..., problem.Problem]


def backend_of(x: Tensor) -> Backend:
    return CUDA if x.is_cuda else CPU


class _Context(Protocol):
    save_for_backward: Callable[..., None]
    save_for_forward: Callable[..., None]
    saved_tensors: tuple[Tensor, ...]  # The two operands, and perhaps the shared weights.
    needs_input_grad: tuple[bool, ...]
    rest: tuple[object, ...]  # The arguments after the tensors. The last three are the geometry.
    function: "type[_Bilinear]"


class _Batch(Protocol):
    batch_size: int


class _Whole(tuple[int, ...]):
    """A tuple that torch.func does not take apart: a plain one upsets its tangent count."""


class _Bilinear(torch.autograd.Function):
    """An operator that is linear in each of its first two arguments."""

    generate_vmap_rule = True
    pose: ClassVar[Pose]

    @classmethod
    def call(cls, *arguments: object, weights: Tensor | None = None) -> Tensor:
        if is_eager() and all(is_ordinary(a) for a in arguments[:3] if isinstance(a, Tensor)):
            if torch.is_grad_enabled():
                return EagerFourier.apply(*arguments, cls)
            return cls.solve(*arguments, weights=weights)
        # torch.library's autograd serves neither torch.func nor forward mode, and torch.compile
        # cannot trace a Function that does.
        if transforms_are_active():
            return cls.apply(*(_Whole(a) if isinstance(a, list | tuple) else a for a in arguments))
        return cls.forward(*arguments)

    @classmethod
    def solve(cls, *arguments: object, weights: Tensor | None = None) -> Tensor:
        posed = cls.pose(*arguments)
        return backend_of(posed.result).solve(posed, weights)

    @staticmethod
    def setup_context(ctx: _Context, inputs: tuple[object, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.rest = tuple(None if isinstance(a, Tensor) else a for a in inputs[2:])

    @classmethod
    def jvp(cls, ctx: _Context, *tangents: Tensor) -> Tensor:
        """The product rule. A third tangent is the bias's."""
        first, second = ctx.saved_tensors
        total = cls.call(tangents[0], second, *ctx.rest) + cls.call(first, tangents[1], *ctx.rest)
        return total if tangents[2] is None else total + tangents[2][:, None, None]


class EagerFourier(torch.autograd.Function):
    """Runs its last argument, a `_Bilinear`, without the dispatcher. That saves 4 to 10%."""

    @staticmethod
    def forward(ctx: _Context, *arguments: object) -> Tensor:
        ctx.function = cast(type[_Bilinear], arguments[-1])
        posed = ctx.function.pose(*arguments[:-1])
        backend = backend_of(posed.result)
        weights = backend.shared_weights(posed) if ctx.needs_input_grad[0] else None
        ctx.save_for_backward(*arguments[:2], weights)
        ctx.rest = arguments[-4:-1]
        return backend.solve(posed, weights)

    @staticmethod
    def backward(ctx: _Context, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.function.backward(ctx, *grads), None


def _saved(ctx: _Context) -> tuple[Tensor, Tensor, Tensor | None]:
    first, second, *weights = ctx.saved_tensors
    return first, second, weights[0] if weights else None


def _input_gradient(
    grad: Tensor, rows: Tensor, x: Tensor, *geometry: object, weights: Tensor | None = None
) -> Tensor:
    layout = list(x.shape[2:]), problem.is_channels_last(x)
    return InputGradient.call(grad, rows, *layout, *geometry, weights=weights)


class Convolution(_Bilinear):
    pose = problem.forward

    @staticmethod
    def forward(*arguments: object) -> Tensor:
        return torch.ops.filtra_escnn.fourier_conv2d.default(*arguments)

    @staticmethod
    def backward(ctx: _Context, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, rows, weights), (grad,), needs = _saved(ctx), grads, ctx.needs_input_grad
        return (
            _input_gradient(grad, rows, x, *ctx.rest[-3:], weights=weights) if needs[0] else None,
            WeightGradient.call(x, grad, *ctx.rest[-3:]) if needs[1] else None,
            grad.sum((0, 2, 3)) if needs[2] else None,
            *[None] * 3,
        )


class InputGradient(_Bilinear):
    pose = problem.input_gradient

    @staticmethod
    def forward(*arguments: object) -> Tensor:
        return torch.ops.filtra_escnn.fourier_conv2d_input_gradient.default(*arguments)

    @staticmethod
    def backward(ctx: _Context, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad, rows, weights), (x,), needs = _saved(ctx), grads, ctx.needs_input_grad
        return (
            Convolution.call(x, rows, None, *ctx.rest[-3:], weights=weights) if needs[0] else None,
            WeightGradient.call(x, grad, *ctx.rest[-3:]) if needs[1] else None,
            *[None] * 5,
        )


class WeightGradient(_Bilinear):
    pose = problem.weight_gradient

    @staticmethod
    def forward(*arguments: object) -> Tensor:
        return torch.ops.filtra_escnn.fourier_conv2d_weight_gradient.default(*arguments)

    @staticmethod
    def backward(ctx: _Context, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, grad, _), (rows,), needs = _saved(ctx), grads, ctx.needs_input_grad
        return (
            _input_gradient(grad, rows, x, *ctx.rest) if needs[0] else None,
            Convolution.call(x, rows, None, *ctx.rest) if needs[1] else None,
            *[None] * 3,
        )


def _batching_rule(operator: Operator, keeps_batch: bool) -> Callable[..., tuple[Tensor, int]]:
    def rule(info: _Batch, dims: tuple[object, ...], *arguments: Tensor) -> tuple[Tensor, int]:
        mapped = {
            i: arguments[i].movedim(dim, 0) for i, dim in enumerate(dims) if isinstance(dim, int)
        }
        if keeps_batch and list(mapped) == [0]:
            result = operator(mapped[0].flatten(0, 1), *arguments[1:])
            return result.unflatten(0, mapped[0].shape[:2]), 0
        if info.batch_size == 0:  # One call on zeros gives the shape.
            zeros = [mapped[i].sum(0) if i in mapped else a for i, a in enumerate(arguments)]
            return operator(*zeros)[None][:0], 0
        results = [
            operator(*(mapped[i][n] if i in mapped else a for i, a in enumerate(arguments)))
            for n in range(info.batch_size)
        ]
        return torch.stack(results), 0

    return rule


def _register(name: str, operands: str, function: type[_Bilinear]) -> None:
    schema = f"{name}({operands}, str plan, int[] stride, int[] padding) -> Tensor"
    LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for device in "CPU", "CUDA":
        LIBRARY.impl(name, function.solve, device)
    operator, pose = getattr(torch.ops.filtra_escnn, name).default, function.pose
    torch.library.register_fake(operator, lambda *arguments: pose(*arguments).result, lib=LIBRARY)
    torch.library.register_autograd(
        operator, function.backward, setup_context=function.setup_context, lib=LIBRARY
    )
    rule = _batching_rule(operator, keeps_batch=function is not WeightGradient)
    torch.library.register_vmap(operator, rule, lib=LIBRARY)

    def flops(*arguments: object, out_val: Tensor) -> int:
        return backend_of(out_val).flops(pose(*arguments))

    def register_flops(counter: ModuleType) -> None:
        counter.register_flop_formula(operator.overloadpacket, get_raw=True)(flops)

    # Importing the counter here would import Triton.
    wrapt.register_post_import_hook(register_flops, "torch.utils.flop_counter")


_register("fourier_conv2d", "Tensor x, Tensor rows, Tensor? bias", Convolution)
_register(
    "fourier_conv2d_input_gradient",
    "Tensor grad, Tensor rows, SymInt[] size, bool channels_last",
    InputGradient,
)
_register("fourier_conv2d_weight_gradient", "Tensor x, Tensor grad", WeightGradient)
