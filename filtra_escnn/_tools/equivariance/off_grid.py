"""Saying which modules keep a model from being equivariant off the grid, why, and what to do."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from ..._hosts.host import is_convolution
from ..._math.bases import HARMONIC, SMOOTH
from .baseline import at_centre
from .measurement import Measurement
from .probes import ModuleCall, border_error, inner_error, innermost_calls
from .report import Culprit, Diagnosis
from .sights import Sight, observe, record
from .steerable import span

BORDER, STRIDE, POOL, DETAIL, FILTER = "border", "stride", "square pool", "fine detail", "filter"
EXPLANATIONS = {
    BORDER: "The padding draws the square border",
    STRIDE: "A stride folds fine detail back along the axes",
    POOL: "The pool's window is square",
    DETAIL: "A nonlinearity makes detail that is too fine for the grid",
    FILTER: "The filter cannot be turned exactly",
}
ISOTROPIC = "pass isotropic=True to the layers or to use_basis, and train again"
SAMPLES = {2: 8, 3: 4}  # By the number of dimensions.
LEAST_ERROR = 0.02  # The probes' own is about half of this.
LEAST_SHARE = 0.05  # Of the sum of squared errors, for a cause to be worth a sentence.
MOST_NAMES = 3


def culprits(measurement: Measurement) -> tuple[Culprit, ...]:
    """Under the element with the largest error, the worst first."""
    subject, dimensions = measurement.subject, len(measurement.inputs.size)
    if not dimensions:
        return ()
    off_grid = (entry for entry in measurement.errors if not entry[1].on_grid)
    matrix, _ = max(off_grid, key=lambda entry: entry[1].error)
    inputs = replace(measurement.inputs, samples=SAMPLES[dimensions])
    sights = record(subject, inputs).values()
    images = (x for x in sights if len(x.size) == dimensions and x.size[-1] > 1)
    calls = innermost_calls(subject, images)
    bordered = [call.module for call in calls if _shows_its_border(call.module)]
    if bordered and not _reaches_the_output(measurement, bordered):
        bordered = []

    def causes(call: ModuleCall) -> Iterator[tuple[str, str, float]]:
        with suppress(Exception):  # It takes only one size, say. No verdict rests on this.
            if call.module in bordered:
                yield BORDER, ISOTROPIC, border_error(call)
            yield *_cause_and_cure(call), inner_error(call, matrix)

    found = (
        Culprit(subject.names.get(call.module, ""), type(call.module).__name__, cause, error, cure)
        for call in calls
        for cause, cure, error in causes(call)
        if LEAST_ERROR <= error < np.inf
    )
    return tuple(sorted(found, key=lambda culprit: -culprit.error))


def diagnosis_of(found: tuple[Culprit, ...]) -> Diagnosis:
    if not found:
        message = (
            "Off the grid, no module has a large error of its own. Look at the code between them, "
            "such as F.max_pool2d or a flatten, or at a chain that magnifies small errors."
        )
        return Diagnosis("", False, message)
    alike: dict[tuple[str, str], list[Culprit]] = {}
    for culprit in found:
        alike.setdefault((culprit.cause, culprit.cure), []).append(culprit)
    weights = {key: sum(each.error**2 for each in alike[key]) for key in alike}
    lines = ["Off the grid, these modules have the largest errors of their own."]
    for cause, cure in sorted(weights, key=lambda key: -weights[key]):
        if weights[cause, cure] >= LEAST_SHARE * sum(weights.values()):
            names = list(map(_called, alike[cause, cure]))
            more = f" and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)
            where = ", ".join(names[:MOST_NAMES]) + more
            lines.append(f"- {EXPLANATIONS[cause]}: {where}. To cure it, {cure}.")
    return Diagnosis(found[0].module, False, "\n".join(lines))


def _called(culprit: Culprit) -> str:
    details = f"{culprit.kind}, {culprit.error:.2g}"
    return f"model.{culprit.module} ({details})" if culprit.module else details


def _shows_its_border(module: torch.nn.Module) -> bool:
    return is_convolution(module) and not module.isotropic and bool(np.any(module.padding))


def _reaches_the_output(measurement: Measurement, modules: list[torch.nn.Module]) -> bool:
    """Whether these modules' outermost pixels bear on the central ones, which are compared."""
    subject, inputs = measurement.subject, measurement.inputs.few()
    centres = []

    def spoil(sight: Sight) -> np.ndarray | None:
        if sight.place.module is None:
            centres.append(at_centre(sight.values).copy())
        elif sight.place.is_output and sight.maker in modules:
            spoilt, inside = sight.values + 1, np.s_[:, :] + np.s_[1:-1,] * len(sight.size)
            spoilt[inside] = sight.values[inside]
            return spoilt
        return None

    observe(subject, inputs, spoil)
    before = (at_centre(y) for y, _ in subject(inputs).values())
    return not all(map(np.allclose, centres, before))


def _cause_and_cure(call: ModuleCall) -> tuple[str, str]:
    module, dimensions = call.module, len(call.x.size)
    kind, stride = type(module).__name__, int(np.max(getattr(module, "stride", None) or 1))
    if is_convolution(module):
        if stride > 1 and not module.isotropic:
            return STRIDE, ISOTROPIC
        is_smooth = getattr(module, "basis", HARMONIC) == SMOOTH
        return FILTER, "use a larger kernel" + f", or basis={SMOOTH!r}" * (not is_smooth)
    if "Pool" in kind and hasattr(module, "kernel_size"):
        name = "PointwiseAvgPoolAntialiased" + "3D" * (dimensions == 3)
        if "AvgPoolAntialiased" in kind:
            return STRIDE, "give it a larger sigma"
        sigma = max(stride / 2, span(module) / 3.5)  # As wide as the square, or wider.
        return POOL, f"use {name}(in_type, sigma={sigma:.2g}, stride={stride})"
    if call.y.size != call.x.size:
        return STRIDE, "resample with a strided or a transposed layer that has isotropic=True"
    if hasattr(module, "kernel_size"):
        return FILTER, "use a steerable convolution"
    return DETAIL, "use larger or smoother images, or in part a smoother function such as ELU"
