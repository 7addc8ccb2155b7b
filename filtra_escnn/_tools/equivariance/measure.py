"""`equivariance_error` and `assert_equivariant`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from ..._checks import pair, whole_number
from ..._hosts.protocols import FieldType
from ..._math.planar import PlanarGroup
from ..calling import at_any_size
from ..precision import full_precision
from .actions import Action, gap
from .centre import Centre
from .diagnosis import diagnose
from .field_types import first_layers_inputs, output_actions, planar_action
from .inputs import Input, Inputs, Size
from .report import ElementError, EquivarianceReport
from .subject import Output, Subject

ROUNDING = 1e-4  # An error on the grid below this is put down to float32.

InTypes = FieldType | Sequence[FieldType] | None
Sizes = int | Size | list[int | Size | None]


def equivariance_error(
    module: Callable[..., object],
    in_type: InTypes = None,
    out_type: object = None,
    *,
    size: Sizes = 33,
    sigma: float = 1.0,
    samples: int = 32,
    seed: int = 0,
) -> EquivarianceReport:
    """Measure a layer or a model on plane waves, so that an exact one scores zero.

    On the grid, whole outputs are compared. Off it, the central pixel is. A module is measured on
    a copy in eval mode, on its own device and in its own dtype, with TF32 off.

    Args:
        module: it takes `GeometricTensor`s or plain tensors, each [batch, channels, height, width]
            or [batch, channels]. It returns such tensors, alone or in tuples, lists and dicts.
        in_type: the input's field type, or a list with one for each input. Left out, it is
            `module.in_type`, or that of the first layer.
        out_type: the output's field type, or "invariant" for outputs that should not change, such
            as logits. For several outputs, nest these as the outputs are nested. Left out, it is a
            `GeometricTensor`'s own, `module.out_type`, or that of the last layer.
        size: the input's side, or its (height, width). Use the real one: strides are sensitive to
            it. With several inputs, a list gives each its own, and None means [batch, channels].
        sigma: the blur of the test images, in pixels.
        samples: the number of test images.
        seed: chooses the test images.

    Returns:
        The error under each element of the group and, if there is one on the grid, its cause.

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
    return _measure(module, in_type, out_type, size, sigma, samples, seed, None)


def assert_equivariant(
    module: Callable[..., object],
    in_type: InTypes = None,
    out_type: object = None,
    *,
    on_grid: float = ROUNDING,
    off_grid: float = 0.25,
    size: Sizes = 33,
    sigma: float = 1.0,
    samples: int = 32,
    seed: int = 0,
) -> None:
    """Raise an `AssertionError`, which says where and why, if an error is above its limit.

    Args:
        on_grid: the limit under quarter turns and the grid's mirrors.
        off_grid: the limit under the group's other elements.

    The other arguments, and the shapes, are those of `equivariance_error`.

    >>> import filtra_escnn
    >>> from escnn import gspaces, nn
    >>> space = gspaces.rot2dOnR2(8)
    >>> fields = space.type(space.regular_repr)
    >>> filtra_escnn.assert_equivariant(nn.R2Conv(fields, fields, 5, basis="filtra"))
    """
    report = _measure(module, in_type, out_type, size, sigma, samples, seed, on_grid)
    report.require(on_grid, off_grid)


@at_any_size()
@full_precision()
def _measure(
    module: Callable[..., object],
    in_type: InTypes,
    out_type: object,
    size: Sizes,
    sigma: float,
    samples: int,
    seed: int,
    tolerance: float | None,
) -> EquivarianceReport:
    if not callable(module):
        raise TypeError(f"module is a {type(module).__name__}; use a torch.nn.Module or a function")
    if not sigma > 0:
        raise ValueError(f"sigma={sigma!r} is not positive; use a blur in pixels, such as 1.0")
    samples, seed = whole_number("samples", samples, 1), whole_number("seed", seed, 0)
    subject = Subject(module)

    def inputs_of(in_type: FieldType | Sequence[FieldType]) -> Inputs:
        return Inputs(tuple(_each_input(subject, in_type, size)), samples, sigma, seed)

    in_type = getattr(module, "in_type", None) if in_type is None else in_type
    inputs = first_layers_inputs(subject, inputs_of) if in_type is None else inputs_of(in_type)
    reference = subject(inputs, inputs.on_grid(np.eye(2)))
    actions = output_actions(subject, inputs, reference, out_type)
    errors = list(_errors(subject, inputs, reference, actions))

    if tolerance is None:
        tolerance = max(ROUNDING, 10 * torch.finfo(subject.like.dtype).eps)
    on_grid = [
        (matrix, element.error <= tolerance) for matrix, element in errors if element.on_grid
    ]
    diagnosis = None
    if not all(passes for _, passes in on_grid):
        failing_first = [matrix for matrix, _ in sorted(on_grid, key=lambda entry: entry[1])]
        diagnosis = diagnose(subject, inputs, actions, failing_first, tolerance)
    return EquivarianceReport(tuple(element for _, element in errors), diagnosis)


def _each_input(
    subject: Subject, in_type: FieldType | Sequence[FieldType], size: Sizes
) -> Iterator[Input]:
    in_types = in_type if isinstance(in_type, Sequence) else [in_type]
    sizes: list = size if isinstance(size, list) and in_types is in_type else [size] * len(in_types)
    if not in_types or len(sizes) != len(in_types):
        raise ValueError(
            f"in_type has {len(in_types)} entries and size={size!r}; give both one for each input"
        )
    for field_type, sides in zip(in_types, sizes, strict=True):
        action = planar_action(subject, "in_type", field_type)
        if sides is None or field_type.gspace.dimensionality == 0:
            yield Input(field_type, action, None)
        else:
            height, width = (whole_number("size", side, 1) for side in pair(sides))
            yield Input(field_type, action, (height, width))


def _errors(
    subject: Subject, inputs: Inputs, reference: dict[str, Output], actions: dict[str, Action]
) -> Iterator[tuple[np.ndarray, ElementError]]:
    """The largest error among the outputs, for each element that any of their groups has."""
    centres: dict[tuple[int, ...], Centre] = {}
    for group, g in _elements([action.group for action in actions.values()]):
        matrix, is_on_grid = group.matrices[g], g in group.on_grid
        # After a restriction, an output answers only to its own group.
        sizes = {p: reference[p].values.shape[2:] for p in actions if actions[p].includes(matrix)}
        gaps = []
        if is_on_grid:
            actual = subject(inputs, inputs.on_grid(matrix))
            for path in sizes:
                expected = actions[path].on_images(matrix, reference[path].values)
                gaps.append(gap(actual[path].values, expected))
        else:
            for size in set(sizes.values()):
                if size not in centres:
                    alike = {p: y for p, y in reference.items() if y.values.shape[2:] == size}
                    centres[size] = Centre(subject, inputs, alike)
                pixels = centres[size].under(matrix)
                for path in pixels.keys() & sizes:
                    expected = actions[path].on_channels(matrix, centres[size].reference[path])
                    gaps.append(gap(pixels[path], expected))
        angle, mirrored = round(float(np.degrees(group.angles[g])), 9), bool(group.mirrored[g])
        yield matrix, ElementError(angle, mirrored, is_on_grid, float(np.max(gaps)))


def _elements(groups: list[PlanarGroup]) -> Iterator[tuple[PlanarGroup, int]]:
    """Each element of any of the groups once, without the identity."""
    groups = sorted(groups, key=lambda group: -group.order)
    for index, group in enumerate(groups):
        for g in range(1, group.order):
            if all(earlier.find(group.matrices[g]) is None for earlier in groups[:index]):
                yield group, g
