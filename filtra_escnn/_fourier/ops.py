"""The three kernels as torch.library operators, with their derivatives and batching rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Protocol

import torch
import wrapt
from torch import Tensor

from .._torch import transforms_are_active
from .backend import Kernels
from .backends import BACKENDS, no_backend
from .keys import plan_from_key
from .problem import OPERANDS, Part, Problem, is_channels_last, require_window

LIBRARY = torch.library.Library("filtra_escnn", "FRAGMENT")
Sizes = Sequence[int]
Argument = Tensor | Sizes | str | bool | None


def solve(
    problem: Problem, unknown: Part, first: Tensor, second: Tensor, bias: Tensor | None = None
) -> Tensor:
    """`Kernels.solve`, through torch's dispatcher."""
    if not transforms_are_active():
        return _dispatch(problem, unknown, first, second, bias)
    # torch.library's autograd serves neither torch.func nor forward mode, and torch.compile
    # cannot trace a Function that does.
    result = _Transformable.apply(first, second, _Task(problem, unknown))
    return result if bias is None else with_bias(result, bias)


def with_bias(images: Tensor, bias: Tensor) -> Tensor:
    bias = bias.view(bias.shape[0], *[1] * (images.dim() - 2))
    return images + bias if transforms_are_active() else images.add_(bias)


def _dispatch(
    problem: Problem, unknown: Part, first: Tensor, second: Tensor, bias: Tensor | None = None
) -> Tensor:
    operators, window = torch.ops.filtra_escnn, (problem.plan.key, problem.stride, problem.padding)
    if unknown == "y":
        return operators.fourier_conv2d.default(first, second, bias, *window)
    if unknown == "rows":
        return operators.fourier_conv2d_weight_gradient.default(first, second, *window)
    layout = list(problem.in_size), problem.channels_last
    return operators.fourier_conv2d_input_gradient.default(first, second, *layout, *window)


class Context:
    """Autograd's, with what the three kernels keep in it. It is only a type."""

    save_for_backward: Callable[..., None]
    save_for_forward: Callable[..., None]
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    problem: Problem
    unknown: Part


def gradients(
    solver: Callable[[Part, Tensor, Tensor], Tensor],
    ctx: Context,
    saved: Sequence[Tensor],
    gradient: Tensor,
) -> tuple[Tensor | None, ...]:
    """The derivatives of a kernel are the other two. A third argument can only be the bias."""
    operands, needs = OPERANDS[ctx.unknown], ctx.needs_input_grad
    parts = {operands[0]: saved[0], operands[1]: saved[1], ctx.unknown: gradient}
    found: list[Tensor | None] = [None] * len(needs)
    for position, part in enumerate(operands):
        if needs[position]:
            first, second = OPERANDS[part]
            found[position] = solver(part, parts[first], parts[second])
    if needs[2]:
        found[2] = gradient.sum((0, *range(2, gradient.dim())))
    return tuple(found)


def _backward(ctx: Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return gradients(partial(solve, ctx.problem), ctx, ctx.saved_tensors, gradient)


@dataclass
class _Task:
    """No tuple, which torch.func would take apart."""

    problem: Problem
    unknown: Part


class _Transformable(torch.autograd.Function):
    generate_vmap_rule = True
    backward = staticmethod(_backward)

    @staticmethod
    def forward(first: Tensor, second: Tensor, task: _Task) -> Tensor:
        return _dispatch(task.problem, task.unknown, first, second)

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Tensor, Tensor, _Task], output: Tensor) -> None:
        first, second, task = inputs
        ctx.save_for_backward(first, second)
        ctx.save_for_forward(first, second)
        ctx.problem, ctx.unknown = task.problem, task.unknown

    @staticmethod
    def jvp(ctx: Context, *tangents: Tensor) -> Tensor:
        (first, second), kernel = ctx.saved_tensors, partial(solve, ctx.problem, ctx.unknown)
        return kernel(tangents[0], second) + kernel(first, tangents[1])


def _pose(
    images: Tensor, size: Sizes, channels_last: bool, key: str, stride: Sizes, padding: Sizes
) -> Problem:
    """The problem behind an operator's arguments. `size` and `channels_last` describe x."""
    plan, stride, padding = plan_from_key(key), tuple(stride), tuple(padding)
    require_window(plan, stride, padding)
    if len(size) != len(stride):
        raise ValueError(f"x must have a batch, channels and {len(stride)} sides, got {list(size)}")
    sizes = images.shape[0], tuple(size), plan.output_size(size, stride, padding)
    return Problem(plan, stride, padding, *sizes, channels_last, images.dtype, images.device)


def _from_x(x: Tensor, key: str, stride: Sizes, padding: Sizes) -> Problem:
    return _pose(x, x.shape[2:], x.dim() > 2 and is_channels_last(x), key, stride, padding)


def _real_kernels(problem: Problem) -> Kernels:
    device = problem.device.type
    if reason := BACKENDS[device].refusal(problem) if device in BACKENDS else no_backend(device):
        raise ValueError(reason)
    return BACKENDS[device].kernels(problem)


class _Batch(Protocol):
    batch_size: int


def _batching_rule(
    operator: Callable[..., Tensor], keeps_batch: bool
) -> Callable[..., tuple[Tensor, int]]:
    def rule(info: _Batch, dims: Sequence[int | None], *arguments: Tensor) -> tuple[Tensor, int]:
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


def _register(name: str, operands: str, unknown: Part, pose: Callable[..., Problem]) -> None:
    """`pose` takes the operator's arguments, of which the tensors come first."""

    def run(kernels: Callable[[Problem], Kernels], *arguments: Argument) -> Tensor:
        first, second, *bias = (a for a in arguments if isinstance(a, Tensor))
        return kernels(pose(*arguments)).solve(unknown, first, second, *bias)

    def setup_context(ctx: Context, inputs: tuple[Argument, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.problem, ctx.unknown = pose(*inputs), unknown

    def flops(*arguments: Argument, out_val: Tensor) -> int:
        """Two for each multiplication. As in torch's count for conv2d, nothing else is counted."""
        problem = pose(*arguments)
        per_pixel = BACKENDS[problem.device.type].multiplications(problem.plan)
        return 2 * per_pixel * problem.batch * math.prod(problem.out_size)

    def register_flops(counter: ModuleType) -> None:
        counter.register_flop_formula(operator.overloadpacket, get_raw=True)(flops)

    schema = f"{name}({operands}, str plan, int[] stride, int[] padding) -> Tensor"
    LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, partial(run, _real_kernels), "CompositeExplicitAutograd")
    operator = getattr(torch.ops.filtra_escnn, name).default
    torch.library.register_fake(operator, partial(run, Kernels), lib=LIBRARY)
    torch.library.register_autograd(operator, _backward, setup_context=setup_context, lib=LIBRARY)
    rule = _batching_rule(operator, keeps_batch=unknown != "rows")
    torch.library.register_vmap(operator, rule, lib=LIBRARY)
    # Importing the counter here would import Triton.
    wrapt.register_post_import_hook(register_flops, "torch.utils.flop_counter")


_register(
    "fourier_conv2d",
    "Tensor x, Tensor rows, Tensor? bias",
    "y",
    lambda x, rows, bias, *window: _from_x(x, *window),
)
_register(
    "fourier_conv2d_input_gradient",
    "Tensor grad, Tensor rows, SymInt[] size, bool channels_last",
    "x",
    lambda grad, rows, *others: _pose(grad, *others),
)
_register(
    "fourier_conv2d_weight_gradient",
    "Tensor x, Tensor grad",
    "rows",
    lambda x, grad, *window: _from_x(x, *window),
)
