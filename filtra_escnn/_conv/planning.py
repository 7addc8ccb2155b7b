"""The plans by which a layer can run the Fourier convolution."""

from collections.abc import Iterator

import numpy as np

from .._basis.basis import Basis
from .._fourier.keys import DescribedFields, DescribedModes, Description, described_plan
from .._fourier.modes import are_independent, spanning_modes
from .._fourier.plan import Plan
from .._math.described_groups import grid_symmetries, on_a_point
from .._math.fields import Fields, sort_fields
from .._math.group import Group
from .._math.planar import PlanarGroup
from .geometry import Geometry


def plans(geometry: Geometry, basis: Basis) -> list[Plan] | str:
    """One over the symmetries of the grid, and one over the whole group; or why there is none."""
    group = basis.group
    if group is None:
        return "its kernel, its group or its frequencies are beyond the limits of this package"
    if group.is_continuous and not geometry.dimensions:
        return "it is a linear layer over a continuous group"
    found = list(_plans(geometry, basis, group)) if basis.is_exact_on_the_grid() else []
    return found or "its basis has no symmetry that is exact on the grid"


def _plans(geometry: Geometry, basis: Basis, group: Group) -> Iterator[Plan]:
    size, is_transposed = geometry.kernel_size, geometry.output_padding is not None
    is_regular = all(fields.kind.is_regular for fields in basis.sources + basis.targets)
    # Only there can a basis make the rows that a plan needs without making the others.
    whole_filter = not is_regular or is_transposed or geometry.groups > 1

    def seen_by(subgroup: Group, side: list[Fields], channels: int) -> list[DescribedFields]:
        kinds = (_restricted(fields, channels, group, subgroup, is_transposed) for fields in side)
        return [kind for kind in kinds if kind]

    def plan(subgroup: Group, modes: DescribedModes) -> Plan:
        ins = seen_by(subgroup, basis.sources, basis.group_sizes[0])
        outs = seen_by(subgroup, basis.targets, basis.group_sizes[1])
        sources, targets = (outs, ins) if is_transposed else (ins, outs)
        description = Description(
            format=2 if isinstance(subgroup, PlanarGroup) else 3,
            group=subgroup.arguments,
            kernel_size=size,
            dilation=geometry.dilation,
            groups=geometry.groups,
            sources=sources,
            targets=targets,
            whole_filter=whole_filter,
            modes=modes,
        )
        return described_plan(description)

    if not geometry.dimensions:
        yield from [plan(on_a_point(group), "taps")] if group.order > 1 else []
        return
    if len(group.on_grid) > 1:
        yield plan(grid_symmetries(group), "taps")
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
    is_whole = subgroup is group or not subgroup.dimensions
    if is_whole and fields.kind.is_regular:
        return None, channels.tolist()
    found = (h if is_whole else group.find(subgroup.matrices[h]) for h in subgroup.generators)
    elements = np.array(list(found))
    generators = fields.kind.at(group, elements)
    (part,) = sort_fields(
        subgroup, [np.linalg.inv(generators).swapaxes(1, 2) if dual else generators]
    )
    listed = channels[:, part.channels].reshape(-1, part.kind.size).tolist()
    if part.kind.is_regular:
        return None, listed
    return part.kind.at(subgroup, subgroup.generators).round(15).tolist(), listed
