"""Random convolutions, and their comparison with the reference back end in float64."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from filtra_escnn._native import native
from filtra_escnn._fourier import FourierPlan, fourier_conv2d, obstacle, problem, why_slower
from filtra_escnn._fourier.reference import Reference, dense_filter
from filtra_escnn._fourier.rule import Call

TOLERANCE = 1e-5
needs_kernel = pytest.mark.skipif(native.INSTRUCTION_SET is None, reason=native.NOT_BUILT)


SMALLEST = FourierPlan(*[[[0], [1], [2], [3]]] * 2, 3)


def input_obstacle(x):
    return obstacle(x, SMALLEST, (1, 1))


def slower_reason(x, plan, stride, padding, training=True):
    size = x.shape[2], x.shape[3]
    shapes = x.shape[0], size, plan.output_size(size, stride, padding), stride
    return why_slower(x, Call(plan, *shapes, training, channels_last=not x.is_contiguous()))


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

        self.plan = FourierPlan(table(self.in_orbits), table(self.out_orbits), self.kernel_size)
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
        return fourier_conv2d(x, rows, bias, self.plan, self.stride, self.padding)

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
        geometry = self.plan.key, self.stride, self.padding
        channels_last = self.x_format == torch.channels_last
        problems = (
            problem.forward(x, rows, bias, *geometry),
            problem.input_gradient(grad, rows, self.size, channels_last, *geometry),
            problem.weight_gradient(x, grad, *geometry),
        )
        return list(map(backend.solve, problems))

    def check(self, convolve=None):
        actual = self.output_and_gradients(self.fourier if convolve is None else convolve)
        expected = self.solved_by(Reference()) + [self.grad.double().sum((0, 2, 3))] * self.has_bias
        for ours, theirs in zip(actual, expected, strict=True):
            assert_matches(ours, theirs)
