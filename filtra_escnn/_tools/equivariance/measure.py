"""`equivariance_error` and `assert_equivariant`."""

import warnings
from dataclasses import replace

import torch

from ..calling import at_any_size
from ..precision import full_precision
from ..watching import Model
from .baseline import ROUNDING
from .diagnosis import diagnose
from .field_types import OutTypes
from .measurement import InTypes, Measurement, Sizes
from .off_grid import culprits, diagnosis_of
from .remedies import remedies
from .report import PROVES_NOTHING, EquivarianceReport
from .training import fragile_tensors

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

    On the grid, whole outputs are compared. Off it, the central pixel is. A module is measured on
    a copy in eval mode, on its own device and in its own dtype, with TF32 off. Norms that have seen
    no data get the statistics of the test images first. A warning names each parameter or buffer
    that will break equivariance once it is trained.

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
        The error under each element of the group and, if there is one on the grid or a large one
        off it, its cause.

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
    off_grid: float = 0.25,
    size: Sizes = 33,
    sigma: float = 1.0,
    samples: int | None = None,
    seed: int = 0,
) -> None:
    """Raise an `AssertionError`, which says where and why, if an error is above its limit.

    It also raises one if the output hardly depends on the input, since that proves nothing.

    Args:
        on_grid: the limit under quarter turns and the grid's mirrors. With no base space, it is
            the limit under every element of a finite group.
        off_grid: the limit under the group's other elements.

    The other arguments, and the shapes, are those of `equivariance_error`.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> filtra_escnn.assert_equivariant(nn.R2Conv(fields, fields, 5, basis="filtra"))
    """
    measurement = Measurement(module, in_type, out_type, size, sigma, samples, seed)
    _explained(measurement, on_grid, off_grid).require(on_grid, off_grid)


def _explained(
    measurement: Measurement, tolerance: float | None, off_grid: float
) -> EquivarianceReport:
    """The report, with the cause of an error above its limit, and warnings of errors to come."""
    subject, inputs, actions = measurement.subject, measurement.inputs, measurement.actions
    report, rounding = measurement.report, max(ROUNDING, 10 * torch.finfo(subject.like.dtype).eps)
    tolerance = rounding if tolerance is None else tolerance
    if report.is_constant:
        return report
    for output in measurement.constant:
        warnings.warn(f"{output} {PROVES_NOTHING}", stacklevel=3)
    with at_any_size(), full_precision():
        if not report.on_grid <= tolerance:
            return replace(report, diagnosis=diagnose(measurement, tolerance))
        if report.off_grid > off_grid:
            found = culprits(measurement)
            report = replace(report, diagnosis=diagnosis_of(found), culprits=found)
        limit = max(tolerance, rounding)
        fragile = fragile_tensors(subject, inputs, actions, measurement.generators, limit)
    if fragile:
        owners = {name.rpartition(".")[0] for name in fragile}
        remedy = remedies(part for part, name in subject.names.items() if name in owners)
        warnings.warn(
            f"equivariance holds now, and will break once training moves {', '.join(fragile)}. "
            f"Use modules that treat a field's channels alike.{remedy}",
            stacklevel=3,
        )
    return report
