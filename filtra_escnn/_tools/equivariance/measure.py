"""`equivariance_error` and `assert_equivariant`."""

import math
import warnings
from dataclasses import replace

import numpy as np

from ..calling import at_any_size
from ..precision import full_precision
from ..watching import Model
from .baseline import ROUNDING
from .diagnosis import diagnose
from .field_types import OutTypes
from .measurement import InTypes, Measurement, Sizes
from .off_grid import culprits, diagnosis_of
from .report import PROVES_NOTHING, EquivarianceReport
from .training import faults_to_come

WORTH_EXPLAINING = 0.1  # An error off the grid.


def equivariance_error(
    module: Model,
    in_type: InTypes = None,
    out_type: OutTypes = None,
    *,
    size: Sizes = 33,
    sigma: float = 1.0,
    samples: int | None = None,
    seed: int = 0,
) -> EquivarianceReport:
    """Measure a layer or a model on plane waves, so that an exact one scores zero.

    On the grid, whole outputs are compared. Off it, the central pixel is, and an exact test covers
    all that lies between the steerable layers. A module is measured on a copy in eval mode, on its
    own device and in its own dtype, with TF32 off. A warning names each parameter, buffer or
    dropout that will break equivariance in training.

    Args:
        module: it takes `GeometricTensor`s or plain tensors, each [batch, channels, *sides] with
            two sides, three or none. It returns such tensors, alone or in tuples, lists and dicts.
        in_type: the input's field type, or a list with one for each input. Left out, it is
            `module.in_type`, or that of the first layer.
        out_type: the output's field type, or "invariant" for outputs that should not change, such
            as logits. For several outputs, nest these as the outputs are nested. Left out, it is a
            `GeometricTensor`'s own, `module.out_type`, or that of the last layer.
        size: the input's side, its (height, width) or its (depth, height, width). Use the real one:
            strides are sensitive to it. With several inputs, a list gives each its own, and None
            means [batch, channels].
        sigma: the blur of the test images, in pixels.
        samples: the number of test images. Left out, it is 32, or 8 for volumes.
        seed: chooses the test images.

    Returns:
        The error under each element of the group, and each place that breaks equivariance.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> conv = nn.R2Conv(fields, fields, 3, padding=1, stride=2, basis="filtra")
    >>> filtra_escnn.equivariance_error(conv, size=33).on_grid < 1e-5
    True
    >>> filtra_escnn.equivariance_error(conv, size=32).diagnosis.sizes
    ((31, 31), (33, 33))
    """
    measurement = Measurement(module, in_type, out_type, size, sigma, samples, seed)
    return _explained(measurement, None, WORTH_EXPLAINING)


def assert_equivariant(
    module: Model,
    in_type: InTypes = None,
    out_type: OutTypes = None,
    *,
    on_grid: float = ROUNDING,
    off_grid: float | None = None,
    size: Sizes = 33,
    sigma: float = 1.0,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """Raise an `AssertionError`, which says where and why, unless the exact tests pass.

    It also raises one if the output hardly depends on the input, since that proves nothing.

    Args:
        on_grid: the limit on the grid. It is also that of the exact test off it, if it is higher
            than the default.
        off_grid: a limit for the error of an input that is truly turned off the grid. Left out,
            there is none, or it is 0.25 where the exact test does not apply. `math.inf` checks the
            grid alone.

    The other arguments, and the shapes, are those of `equivariance_error`.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> filtra_escnn.assert_equivariant(nn.R2Conv(fields, fields, 5, basis="filtra"))
    """
    measurement = Measurement(module, in_type, out_type, size, sigma, samples, seed)
    _explained(measurement, on_grid, off_grid).require(on_grid, off_grid)


@at_any_size()
@full_precision()
def _explained(
    measurement: Measurement, tolerance: float | None, off_grid: float | None
) -> EquivarianceReport:
    """The report, with its exact tests, the causes of its errors, and warnings of those to come."""
    report, baseline, actions = measurement.report, measurement.baseline, measurement.actions
    rounding = measurement.subject.rounding
    tolerance = rounding if tolerance is None else tolerance
    if report.is_constant:
        return report
    for output in measurement.constant:
        warnings.warn(f"{output} {PROVES_NOTHING}", stacklevel=5)

    search, findings = measurement.search(limit := max(tolerance, rounding)), []
    splits = [move for move in measurement.splits if move.group in measurement.off_grid]
    errors = [float(np.max(baseline.errors(move, actions))) for move in splits]
    exact, fails_on_grid = float(np.max(errors, initial=0)), not report.on_grid <= tolerance
    if fails_on_grid or not exact <= limit:
        findings = search.breaks()
        if not findings and not search.has_own_filter:  # Only a few of the images show the fault.
            closer = measurement.search(limit / 10, measurement.inputs.samples)
            findings, search.has_own_filter = closer.breaks(), closer.has_own_filter
        if not findings and (fails_on_grid or not search.has_own_filter):
            findings = [search.whole_model()]
    if splits:
        findings = search.in_order(findings + search.faulty_layers())
        report = replace(report, exact_off_grid=exact if search.covers_the_model() else None)
    if findings:
        diagnosis, breaks = diagnose(search, findings)
        report = replace(report, diagnosis=diagnosis, breaks=breaks)
        if fails_on_grid or off_grid != math.inf:
            return replace(report, _fails_off_grid=not fails_on_grid)
    elif report.off_grid > report._limit(off_grid):
        found = culprits(measurement)
        report = replace(report, diagnosis=diagnosis_of(found), culprits=found)
    holding = [move for move, error in zip(splits, errors, strict=True) if error <= limit]
    for fault in faults_to_come(measurement.search(limit, 4), measurement.turns + holding):
        warnings.warn(fault, stacklevel=5)
    return report
