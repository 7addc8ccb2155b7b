"""The plans by which a layer can run the Fourier convolution."""

from collections.abc import Iterator

import numpy as np

from .._basis.basis import Basis
from .._fourier.keys import DescribedFields, DescribedModes, Description, described_plan
from .._fourier.modes import are_independent, spanning_modes
from .._fourier.plan import Plan
from .._math.fields import Fields, sort_fields
from .._math.grid import MAX_KERNEL_SIZE
from .._math.group import Group
from .._math.planar import PlanarGroup
from .geometry import Geometry


def plans(geometry: Geometry, basis: Basis) -> list[Plan] | str:
    """One over the symmetries of the grid, and one over the whole group; or why there is none."""
    group = basis.group
    if geometry.dimensions != 2:
        return "it is not a planar convolution"
    if not isinstance(group, PlanarGroup) or geometry.kernel_size > MAX_KERNEL_SIZE:
        return "its kernel, its group or its frequencies are beyond the limits of this package"
    found = list(_plans(geometry, basis, group)) if basis.is_exact_on_the_grid() else []
    return found or "its basis has no symmetry that is exact on the grid"


def _plans(geometry: Geometry, basis: Basis, group: PlanarGroup) -> Iterator[Plan]:
    size, is_transposed = geometry.kernel_size, geometry.output_padding is not None
    is_regular = all(fields.kind.is_regular for fields in basis.sources + basis.targets)
    # Only there can a basis make the rows that a plan needs without making the others.
    whole_filter = not is_regular or is_transposed or geometry.groups > 1

    def plan(subgroup: PlanarGroup, modes: DescribedModes) -> Plan:
        sides = [
            [
                kind
                for fields in side
                if (kind := _restricted(fields, channels, group, subgroup, is_transposed))
            ]
            for side, channels in zip(
                (basis.sources, basis.targets), basis.group_sizes, strict=True
            )
        ]
        sources, targets = sides[::-1] if is_transposed else sides
        description = Description(
            format=2,
            group=(subgroup.rotations, subgroup.mirror_axis),
            kernel_size=size,
            dilation=geometry.dilation,
            groups=geometry.groups,
            sources=sources,
            targets=targets,
            whole_filter=whole_filter,
            modes=modes,
        )
        return described_plan(description)

    if len(group.on_grid) > 1:
        yield plan(group.grid_symmetries(), "taps")
    if basis.is_smooth and len(group.cosets) > 1:
        yield plan(group, "smooth")
    elif group.order > 1 and (filters := basis.rotating_filters()):
        modes = spanning_modes(group, size, filters)
        if are_independent(modes):
            listed = [(*mode.irrep, mode.filters.round(9).tolist()) for mode in modes]
            yield plan(group, listed)


def _restricted(
    fields: Fields, size: int, group: Group, subgroup: Group, dual: bool
) -> DescribedFields | None:
    """The fields among the first `size` channels, as the subgroup sees them."""
    channels = fields.channels[fields.channels[:, 0] < size]
    if not len(channels):
        return None
    if subgroup is group and fields.kind.is_regular:
        return None, channels.tolist()
    elements = np.array([group.find(subgroup.matrices[h]) for h in subgroup.generators])
    generators = fields.kind.at(group, elements)
    (part,) = sort_fields(
        subgroup, [np.linalg.inv(generators).swapaxes(1, 2) if dual else generators]
    )
    listed = channels[:, part.channels].reshape(-1, part.kind.size).tolist()
    if part.kind.is_regular:
        return None, listed
    return part.kind.at(subgroup, subgroup.generators).round(15).tolist(), listed
