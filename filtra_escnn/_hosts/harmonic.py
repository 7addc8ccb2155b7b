"""The hosts' own basis, for a harmonic layer that this package runs."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._basis.basis import Basis, Layer
from .._conv.geometry import Geometry
from .._math.bases import SMOOTH
from .._math.described_groups import grid_symmetries
from .._math.fields import irrep_filters, sort_fields
from .._math.grid import tap_covariance, tap_sources
from .._math.group import Irrep
from .._torch import own_modules
from .filtra import basis_refusal, size_refusal
from .host import Host
from .protocols import FieldType, HostLayer
from .repairs import zeros_of

# The share of a filter that a plan may lose. The hosts sample in float32, and scale faint rings up.
LARGEST_ASYMMETRY = 2e-6
SMALL_BASIS = 1 << 20  # Up to this many values, it is quick to take apart element by element.


class _SampledBlock(NamedTuple):
    """The basis between the fields of two names."""

    in_name: str
    out_name: str
    module: str
    weights: slice  # They are laid out as [output fields, input fields, elements].


class HarmonicBasis(Basis):
    """It reads the layer's own buffers at each call, since a checkpoint replaces them."""

    def __init__(self, host: Host, layer: HostLayer, geometry: Geometry) -> None:
        self._types = layer.in_type, layer.out_type
        self._grid = geometry.kernel_size, geometry.dimensions
        # The hosts expand a transposed layer's whole input, into one group of its output.
        self._input_groups = 1 if geometry.output_padding is None else geometry.groups
        ranges = vars(layer.basisexpansion)["_weights_ranges"]
        self._blocks = [
            _SampledBlock(pair[0], pair[1], f"block_expansion_{host.pair_name(pair)}", slice(*span))
            for pair, span in ranges.items()
        ]
        in_type, out_type = self._types
        self.group_sizes = in_type.size // geometry.groups, out_type.size // geometry.groups
        self.group, self.sources, self.targets = None, [], []
        if basis_refusal(host, SMOOTH, *self._types) or size_refusal(layer.in_type, self._grid[0]):
            return
        self.group = host.symmetry(layer.in_type.gspace)[0]
        sides = [host.fields(field_type) for field_type in self._types]
        self.sources, self.targets = (sort_fields(self.group, side) for side in sides)
        self._matrices = {
            field.name: matrices
            for field_type, side in zip(self._types, sides, strict=True)
            for field, matrices in zip(field_type.representations, side, strict=True)
        }
        self._expansion = layer.basisexpansion
        # The rows as slices of one period of the output's channels: no index has to reach a GPU.
        self._is_one_block = len(self._blocks) == 1
        self._period = out_type.representations[0].size if self._is_one_block else out_type.size
        if self.targets[0].kind.is_regular:
            self._runs = [self._slices(self.group.cosets[:count]) for count in (1, None)]

    def _slices(self, elements: np.ndarray) -> list[tuple[int, int]]:
        rows = self.targets[0].channels[:, elements].ravel()
        rows = rows[rows < self._period]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return [(int(run[0]), int(run[-1]) + 1) for run in runs]

    def _sampled(self) -> Iterator[tuple[Tensor, np.ndarray, np.ndarray]]:
        """Each block's elements and its two fields' matrices, unless they have no values yet."""
        for block in self._blocks:
            elements = getattr(self._expansion, block.module).sampled_basis
            if type(elements) is Tensor and not (elements.is_meta or self.was_empty):
                ends = self._matrices[block.in_name], self._matrices[block.out_name]
                yield elements.detach().cpu(), *ends

    def is_exact_on_the_grid(self) -> bool:
        if self.group is None:
            return False
        on_grid = self.group.on_grid if self._grid[1] else self.group.generators
        # What holds for the generators holds for the cube's many symmetries.
        if self._grid[1] and len(on_grid) > 8:
            subgroup = grid_symmetries(self.group)
            on_grid = np.array([self.group.find(g) for g in subgroup.matrices[subgroup.generators]])
        moves = [tap_sources(self._grid[0], matrix) for matrix in self.group.matrices[on_grid]]
        for elements, *ends in self._sampled():
            # One filter with all of them in it. K(x) = ρ_out(h) K(h⁻¹x) ρ_in(h)⁻¹
            mixed = torch.arange(1, len(elements) + 1, device="cpu").square().sin().to(elements)
            kernel = torch.tensordot(mixed, elements, 1).double().numpy().transpose(2, 0, 1)
            ins, outs = (self.group.represent(generators)[on_grid] for generators in ends)
            gaps = outs[:, None] @ kernel[moves] @ np.linalg.inv(ins)[:, None] - kernel
            allowed = max(LARGEST_ASYMMETRY, torch.finfo(elements.dtype).eps)
            if np.linalg.norm(gaps) > allowed * np.linalg.norm(kernel[moves]):
                return False
        return True

    def rotating_filters(self) -> dict[Irrep, np.ndarray]:
        """The sampled rings. They are read from the layer, so they follow its `sigma`."""
        if self.group is None:
            return {}
        found = defaultdict(list)
        for elements, *ends in self._sampled():
            for irrep, filters in irrep_filters(self.group, _few_kernels(elements), *ends):
                found[irrep].append(filters)
        return {irrep: np.concatenate(filters) for irrep, filters in found.items()}

    def filter(self, layer: Layer, weights: Tensor) -> Tensor:
        with zeros_of(weights.dtype):
            kernel = layer.basisexpansion(weights)
        if self._input_groups == 1:
            return kernel
        return kernel.unflatten(1, (self._input_groups, -1)).transpose(0, 1).flatten(0, 1)

    def first_rows(self, layer: Layer, weights: Tensor, of_cosets: bool) -> Tensor:
        if not self._is_one_block:
            return self._pick_rows(self.filter(layer, weights), of_cosets)
        by_row = self._elements(layer, self._blocks[0]).transpose(0, 1)
        elements = self._pick_rows(by_row, of_cosets)
        _, count, in_size, area = elements.shape
        in_channels = self.sources[0].channels.size
        by_pair = weights.view(-1, in_channels // in_size, count)
        return torch.einsum("oie,aebq->oaibq", by_pair, elements).reshape(-1, in_channels, area)

    def _pick_rows(self, kernel: Tensor, of_cosets: bool) -> Tensor:
        periods = kernel.unflatten(0, (-1, self._period))
        runs = [periods[:, start:stop] for start, stop in self._runs[of_cosets]]
        return torch.cat(runs, 1).flatten(0, 1)

    def _elements(self, layer: Layer, block: _SampledBlock) -> Tensor:
        """[elements, out size, in size, taps]"""
        return getattr(layer.basisexpansion, block.module).sampled_basis

    def bias(self, layer: Layer, bias: Tensor) -> Tensor:
        return layer.bias_expansion @ bias

    def bias_matrix(self, layer: Layer) -> Tensor:
        return layer.bias_expansion

    def fit(self, layer: Layer, kernel: Tensor) -> Tensor:
        kernel = kernel.unflatten(0, (self._input_groups, -1)).transpose(0, 1).flatten(1, 2)
        whiten = torch.from_numpy(np.linalg.cholesky(tap_covariance(*self._grid)))
        weights = kernel.new_zeros(layer.weights.shape)
        for block in self._blocks:
            elements = self._elements(layer, block).cpu().double()
            _, out_size, in_size, area = elements.shape
            rows = _channels(self._types[1], block.out_name, kernel.shape[0])
            columns = _channels(self._types[0], block.in_name, kernel.shape[1])
            in_fields = len(columns) // in_size
            pairs = kernel[rows][:, columns].view(-1, out_size, in_fields, in_size, area)
            left, lengths, span = torch.linalg.svd(elements.flatten(1), full_matrices=False)
            # The elements were sampled in float32, so smaller singular values are noise.
            kept = lengths > 1e-5 * lengths[0]
            responses = (span[kept].unflatten(1, (-1, area)) @ whiten).flatten(1)
            solve = torch.linalg.pinv(responses) @ (left[:, kept] / lengths[kept]).T
            weights[block.weights] = ((pairs @ whiten).transpose(1, 2).flatten(2) @ solve).flatten()
        return weights


def _few_kernels(elements: Tensor) -> np.ndarray:
    """Random mixtures of a large basis, as many as it takes for their entries to span its own."""
    values = elements.to(torch.promote_types(elements.dtype, torch.float32)).numpy()
    random, count = np.random.default_rng(0), 8
    while values.size > SMALL_BASIS and count < len(values):
        shares = random.standard_normal((count, len(values)), values.dtype)
        kernels = np.tensordot(shares, values, 1).astype(np.float64)
        first, second = (half.T @ half for half in kernels.reshape(2, -1, values.shape[-1]))
        ranks = np.linalg.matrix_rank([first, first + second], 1e-10 * first.max(), hermitian=True)
        if ranks[0] == ranks[1]:
            return kernels
        count *= 2
    return values.astype(np.float64)


def unshare(expansion: torch.nn.Module) -> None:
    """Give a stock expansion its own blocks. The hosts share them, so that one `.to` moves all."""
    blocks = own_modules(expansion)
    for name in blocks:
        # Shallow but for torch's tables: the analytical basis is large, and never changes.
        blocks[name] = own = copy.copy(getattr(expansion, name))
        for key, table in vars(own).items():
            vars(own)[key] = table.copy() if isinstance(table, dict | set) else table
        shared = own.get_buffer("sampled_basis")
        own.register_buffer("sampled_basis", shared.clone(memory_format=torch.contiguous_format))
    for module in expansion.modules():  # safetensors saves no other tensors.
        for name, buffer in list(module.named_buffers(recurse=False)):
            module.register_buffer(name, buffer.contiguous())


def take_basis(expansion: torch.nn.Module, state: Mapping[str, Tensor], prefix: str) -> bool:
    """Load a checkpoint's sampled basis now, ahead of torch, if it is another one."""
    changed = False
    for name, own in expansion.named_buffers():
        given = state.get(prefix + name, own)
        is_readable = given.shape == own.shape and not (own.is_meta or given.is_meta)
        if name.endswith("sampled_basis") and is_readable and not torch.equal(own, given.to(own)):
            own.copy_(given)
            changed = True
    return changed


def is_pristine(expansion: torch.nn.Module) -> bool:
    """Whether no stock layer has rounded or dropped the shared blocks."""
    floats = [buffer for buffer in expansion.buffers() if buffer.is_floating_point()]
    return not any(buffer.is_meta or buffer.element_size() < 4 for buffer in floats)


def _channels(field_type: FieldType, name: str, limit: int) -> np.ndarray:
    """The channels of the fields of one name. With groups, a filter holds only the first few."""
    fields = field_type.representations
    named = np.repeat([field.name == name for field in fields], [field.size for field in fields])
    return np.flatnonzero(named[:limit])
