"""The slow and obvious Fourier convolution: write out the dense filter and call conv2d."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from filtra_escnn._fourier import FourierPlan, fourier_conv2d, native

TOLERANCE = 1e-5
needs_kernel = pytest.mark.skipif(native.INSTRUCTION_SET is None, reason=native.NOT_BUILT)


def compose(h, g):
    """R^r F^f R^s F^e = R^(r ± s) F^(f + e), because F R = R^-1 F."""
    (f, r), (e, s) = divmod(h, 4), divmod(g, 4)
    return 4 * (f ^ e) + (r - s if f else r + s) % 4


def move_taps(h, filters):
    return torch.rot90(filters.flip(-2) if h >= 4 else filters, h % 4, (-2, -1))


def dense_filter(rows, plan):
    """W[out[h, a], in[h g, m], h.p] = rows[a, in[g, m], p]"""
    inputs, elements = plan.in_channels, range(plan.order)
    parts = []
    for h in elements:
        source = np.empty(inputs.size, int)
        for g in elements:
            source[inputs[compose(h, g)]] = inputs[g]
        parts.append(move_taps(h, rows[:, source]))
    return torch.cat(parts)[np.argsort(plan.out_channels.ravel())]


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

    def check(self, convolve=None):
        actual = self.output_and_gradients(self.fourier if convolve is None else convolve)
        for ours, theirs in zip(actual, self.output_and_gradients(self.dense), strict=True):
            assert_matches(ours, theirs)
