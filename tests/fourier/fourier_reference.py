"""Random convolutions, and their comparison with the reference back end in float64."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from reference_backend import Reference, dense_filter

from filtra_escnn._fourier import call
from filtra_escnn._fourier.keys import plan_from_key
from filtra_escnn._fourier.problem import Problem
from filtra_escnn._jit import runtime

TOLERANCE = 1e-5


@contextlib.contextmanager
def running(target, threads):
    """Only the kernel gets these threads: the reference would crawl on more threads than cores."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "TARGET", target)
        patch.setattr(runtime, "threads_for", lambda values: threads)
        yield


def regular_plan(inputs, outputs, kernel_size):
    """Between regular fields of C4 or D4, whose channels are given as [element, field]."""
    sides = (",".join(map(str, np.ravel(table))) for table in (inputs, outputs))
    return plan_from_key(";".join([str(len(inputs)), str(kernel_size), *sides]))


SMALLEST = regular_plan(*[[[0], [1], [2], [3]]] * 2, 3)


def chosen(x, plan=SMALLEST, stride=(1, 1), padding=(1, 1), training=True, algorithm="fourier"):
    """The call, or the reason why there is none."""
    sizes = tuple(x.shape[2:]), plan.output_size(x.shape[2:], stride, padding)
    options = {"transposed": False, "expands": training, "algorithm": algorithm}
    return call.choose([plan], x, stride, padding, sizes, **options)


def refusal(x, *window, **options):
    found = chosen(x, *window, **options)
    return found if isinstance(found, str) else None


def why_dense(x, *window, **options):
    return refusal(x, *window, **options, algorithm="auto")


def assert_matches(actual, expected):
    """Equal to TOLERANCE, relative to the largest entry."""
    scale = float(expected.detach().abs().max()) if expected.numel() else 0.0
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=TOLERANCE * scale)


@dataclass
class Case:
    """A convolution with shuffled channel tables and random operands."""

    order: int = 4
    in_orbits: int = 2
    out_orbits: int = 3
    kernel_size: int = 3
    batch: int = 2
    size: tuple[int, int] = (5, 6)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (1, 1)
    x_format: torch.memory_format = torch.contiguous_format
    grad_format: torch.memory_format = torch.contiguous_format
    has_bias: bool = True
    seed: int = 0

    def __post_init__(self):
        random = np.random.default_rng(self.seed)

        def table(orbits):
            return random.permutation(self.order * orbits).reshape(self.order, orbits)

        def normal(*shape):
            return torch.from_numpy(random.standard_normal(shape, dtype=np.float32))

        self.plan = regular_plan(table(self.in_orbits), table(self.out_orbits), self.kernel_size)
        inputs, outputs = self.order * self.in_orbits, self.order * self.out_orbits
        output_size = self.plan.output_size(self.size, self.stride, self.padding)
        self.x = normal(self.batch, inputs, *self.size).to(memory_format=self.x_format)
        self.rows = normal(*self.plan.rows_shape)
        self.bias = normal(outputs) if self.has_bias else None
        self.grad = normal(self.batch, outputs, *output_size).to(memory_format=self.grad_format)

    @property
    def operands(self):
        return (self.x, self.rows, self.bias) if self.has_bias else (self.x, self.rows)

    def fourier(self, x, rows, bias=None):
        found = chosen(x, self.plan, self.stride, self.padding)
        if isinstance(found, str):
            raise ValueError(found)
        return found(x, rows, bias)

    def dense(self, x, rows, bias=None):
        weight = dense_filter(rows.double(), self.plan)
        bias = None if bias is None else bias.double()
        return torch.conv2d(x.double(), weight, bias, self.stride, self.padding)

    def output_and_gradients(self, convolve):
        leaves = [operand.detach().requires_grad_() for operand in self.operands]
        y = convolve(*leaves)
        return y.detach(), *torch.autograd.grad(y, leaves, self.grad.to(y.dtype))

    def solved_by(self, backend, dtype=torch.float64):
        """The results of a back end's three kernels."""
        x, rows, grad = (t.to(dtype) for t in (self.x, self.rows, self.grad))
        bias = self.bias.to(dtype) if self.has_bias else None
        kernels = backend.kernels(self.problem(dtype))
        return [
            kernels.solve("y", x, rows, bias),
            kernels.solve("x", grad, rows),
            kernels.solve("rows", x, grad),
        ]

    def problem(self, dtype=torch.float32):
        shapes = self.batch, self.size, self.grad.shape[2:], self.x_format == torch.channels_last
        return Problem(self.plan, self.stride, self.padding, *shapes, dtype, self.x.device)

    def check(self, convolve=None):
        actual = self.output_and_gradients(self.fourier if convolve is None else convolve)
        expected = self.solved_by(Reference()) + [self.grad.double().sum((0, 2, 3))] * self.has_bias
        for ours, theirs in zip(actual, expected, strict=True):
            assert_matches(ours, theirs)
