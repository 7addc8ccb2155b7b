"""The three torch.library operators, with their derivatives and batching rules.

They are the three partial derivatives of one trilinear form, <grad, conv(x, rows)>, so the
derivatives of each are the other two. Another device only has to register its three kernels.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch import transforms_are_active
from . import cpu, cuda, shapes

LIBRARY = torch.library.Library("filtra_escnn", "FRAGMENT")
_GEOMETRY = "str plan, int[] stride, int[] padding"


class _Whole(tuple[int, ...]):
    """A tuple that torch.func does not take apart: a plain one upsets its tangent count."""


class _Bilinear(torch.autograd.Function):
    """An operator that is linear in each of its first two arguments."""

    generate_vmap_rule = True
    operator: Any

    @classmethod
    def call(cls, *arguments: Any) -> Tensor:
        # torch.library's autograd serves neither torch.func nor forward mode, and torch.compile
        # cannot trace a Function that does.
        if not transforms_are_active():
            return cls.operator(*arguments)
        return cls.apply(*(_Whole(a) if isinstance(a, list | tuple) else a for a in arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.geometry = inputs[-3:]

    @classmethod
    def product_rule(
        cls, ctx: Any, first_tangent: Tensor, second_tangent: Tensor, *rest: Any
    ) -> Tensor:
        first, second = ctx.saved_tensors
        return cls.call(first_tangent, second, *rest) + cls.call(first, second_tangent, *rest)


def _layout(x: Tensor) -> tuple[list[int], bool]:
    return list(x.shape[2:]), shapes.is_channels_last(x)


class Convolution(_Bilinear):
    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return Convolution.operator(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, rows), (grad,), needs = ctx.saved_tensors, grads, ctx.needs_input_grad
        return (
            InputGradient.call(grad, rows, *_layout(x), *ctx.geometry) if needs[0] else None,
            WeightGradient.call(x, grad, *ctx.geometry) if needs[1] else None,
            grad.sum((0, 2, 3)) if needs[2] else None,
            *[None] * 3,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        tangent = Convolution.product_rule(ctx, tangents[0], tangents[1], None, *ctx.geometry)
        return tangent if tangents[2] is None else tangent + tangents[2][:, None, None]


class InputGradient(_Bilinear):
    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return InputGradient.operator(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Bilinear.setup_context(ctx, inputs, output)
        ctx.layout = inputs[2:4]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad, rows), (x,), needs = ctx.saved_tensors, grads, ctx.needs_input_grad
        return (
            Convolution.call(x, rows, None, *ctx.geometry) if needs[0] else None,
            WeightGradient.call(x, grad, *ctx.geometry) if needs[1] else None,
            *[None] * 5,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        return InputGradient.product_rule(ctx, tangents[0], tangents[1], *ctx.layout, *ctx.geometry)


class WeightGradient(_Bilinear):
    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return WeightGradient.operator(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, grad), (rows,), needs = ctx.saved_tensors, grads, ctx.needs_input_grad
        return (
            InputGradient.call(grad, rows, *_layout(x), *ctx.geometry) if needs[0] else None,
            Convolution.call(x, rows, None, *ctx.geometry) if needs[1] else None,
            *[None] * 3,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        return WeightGradient.product_rule(ctx, tangents[0], tangents[1], *ctx.geometry)


def _batching_rule(operator: Any, keeps_batch: bool) -> Callable[..., tuple[Tensor, int]]:
    def rule(info: Any, dims: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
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


def _register(
    name: str,
    operands: str,
    function: type[_Bilinear],
    on_cpu: Callable[..., Tensor],
    on_cuda: Callable[..., Tensor],
    fake: Callable[..., Tensor],
) -> None:
    LIBRARY.define(f"{name}({operands}, {_GEOMETRY}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, on_cpu, "CPU")
    LIBRARY.impl(name, on_cuda, "CUDA")
    function.operator = operator = getattr(torch.ops.filtra_escnn, name).default
    torch.library.register_fake(operator, fake, lib=LIBRARY)
    torch.library.register_autograd(
        operator, function.backward, setup_context=function.setup_context, lib=LIBRARY
    )
    rule = _batching_rule(operator, keeps_batch=function is not WeightGradient)
    torch.library.register_vmap(operator, rule, lib=LIBRARY)


_register(
    "fourier_conv2d",
    "Tensor x, Tensor rows, Tensor? bias",
    Convolution,
    cpu.forward,
    cuda.forward,
    shapes.new_output,
)
_register(
    "fourier_conv2d_input_gradient",
    "Tensor grad, Tensor rows, SymInt[] size, bool channels_last",
    InputGradient,
    cpu.input_gradient,
    cuda.input_gradient,
    shapes.new_input_gradient,
)
_register(
    "fourier_conv2d_weight_gradient",
    "Tensor x, Tensor grad",
    WeightGradient,
    cpu.weight_gradient,
    cuda.weight_gradient,
    shapes.new_weight_gradient,
)
