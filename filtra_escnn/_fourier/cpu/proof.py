"""Shows, in float64, that a plan's matrices compute what the dense filter would.

The filter is the mean over the group of a random one. It is made from the fields' own matrices,
and from nothing that the kernel uses. Both sides are linear in the filter and in the image, so if
they differ anywhere, they all but surely differ at a random point.
"""

import functools
from collections.abc import Callable

import numpy as np

from ..._math.fields import FieldKind
from ..._math.group import Group
from ..._math.sphere import SphereGroup
from .matrices import Matrices, matrices_of, transpositions

TOLERANCE = 5e-6  # The graphs take ratios that agree to six places for equal.


@functools.cache
def why_wrong(matrices: Matrices, transposed: bool = False) -> str | None:
    """With `transposed`, it is the weights' way into the transposed plan that is checked."""
    plan, random = matrices.plan, np.random.default_rng(0)
    shares, orbit = _mean_over(matrices)
    filters = np.concatenate([mode.filters for mode in plan.modes])
    irreps = [plan.group.irrep(mode.irrep) for mode in plan.modes]
    on_modes = np.hstack([orbit(psi, random.standard_normal(psi.shape[1:2])) for psi in irreps])

    def on_field(kind: FieldKind, dual: bool) -> np.ndarray:
        vector = random.normal(size=kind.size)
        if kind.matrices is None:
            return vector[plan.group.product[plan.group.inverse]]
        return orbit(np.linalg.inv(kind.matrices).swapaxes(1, 2) if dual else kind.matrices, vector)

    # The filter is the sum over g of on_output[g] ⊗ on_input[g] ⊗ on_taps[g].
    on_inputs = [on_field(fields.kind, True) for fields in plan.sources]
    on_outputs = [on_field(fields.kind, False) for fields in plan.targets]
    on_taps = shares[:, None] * on_modes @ filters
    for s, t in np.ndindex(len(on_inputs), len(on_outputs)):
        ins, outs = on_inputs[s], on_outputs[t]
        rows = [(ins.T * outs[:, a]) @ on_taps for a in plan.generators(plan.targets[t])]
        terms = np.concatenate([matrices.sources[s].on_filters.of(row) for row in rows])
        weights = matrices.transfers[s][t].matrix @ terms
        if transposed:
            other, weights = matrices_of(plan.transposed), transpositions(matrices)[s][t] @ weights
            error = _error(other, t, s, weights, (outs, ins, on_taps[:, ::-1]), random)
        else:
            error = _error(matrices, s, t, weights, (ins, outs, on_taps), random)
        # Between some fields no filter is equivariant, and both sides are rounding alone.
        error /= max(float(np.linalg.norm(rows)), 1e-6)
        if not error < TOLERANCE:
            return (
                f"the kernel's matrices for {plan.group.name} are {error:.2g} off the filter "
                f"between fields of size {ins.shape[1]} and {outs.shape[1]}"
            )
    return None


def _error(
    matrices: Matrices,
    source: int,
    target: int,
    weights: np.ndarray,
    factors: tuple[np.ndarray, np.ndarray, np.ndarray],
    random: np.random.Generator,
) -> float:
    """Of the output at one pixel."""
    (ins, outs, taps), transfer = factors, matrices.transfers[source][target]
    patch, collect = (
        random.normal(size=(ins.shape[1], taps.shape[1])),
        matrices.targets[target].collect,
    )
    terms = matrices.sources[source].on_images.of(patch)
    slots = np.bincount(transfer.slots, weights * terms[transfer.terms], collect.inputs)
    return np.abs(collect.matrix @ slots - (ins @ patch * taps).sum(axis=1) @ outs).max()


Orbit = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _mean_over(matrices: Matrices) -> tuple[np.ndarray, Orbit]:
    """Each element's weight, and a function that moves a vector by them all."""
    plan = matrices.plan
    group: Group = plan.group
    if not isinstance(group, SphereGroup):
        return np.full(group.order, 1 / group.order), np.matmul
    sides = plan.sources, plan.targets
    degrees = [max(copy.irrep[1] for f in side for copy in f.kind.copies) for side in sides]
    return group.quadrature(sum(degrees) + max(mode.irrep[1] for mode in plan.modes))
