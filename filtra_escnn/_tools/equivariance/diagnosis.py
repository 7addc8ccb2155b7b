"""Saying where a model breaks equivariance, why, and what would cure it."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
from torch import nn

from ..._checks import by
from . import breaks as kinds
from .breaks import OFF_CENTRE, Finding, Search
from .report import Break, Diagnosis
from .sizes import nearest_sizes
from .steerable import is_transposed
from .subject import Subject, as_array

EXPLANATIONS = {
    kinds.CHANNELS: "It treats a field's channels differently, or does not pool over all of them.",
    kinds.PIXELS: "It treats some positions or directions in the image differently from others.",
    kinds.BOTH: "It is not steerable: it commutes with turns of neither channels nor pixels.",
    kinds.FILTER: "The layer itself is not equivariant. Give a convolution basis='filtra-smooth', "
    "and a Fourier nonlinearity more samples, in a pattern that quarter turns keep.",
    kinds.SUBGROUP: "It keeps only a subgroup; pass an out_type of that subgroup's gspace.",
    kinds.NOT_FINITE: "Its values are not finite.",
    kinds.UNKNOWN: "No single module shows the error, so it may be rounding.",
}
REPLACEMENTS: dict[tuple[type[nn.Module], ...], str] = {
    (nn.GroupNorm,): "filtra_escnn.nn.GroupNorm",
    (nn.LayerNorm,): "filtra_escnn.nn.LayerNorm",
    (nn.RMSNorm,): "filtra_escnn.nn.RMSNorm",
    (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d): "filtra_escnn.nn.InstanceNorm",
    (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm): "the host's InnerBatchNorm",
    (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d): "the host's FieldDropout",
}
CENTRED = "filtra_escnn.nn.Downsample and filtra_escnn.nn.Upsample are centred at any size."


def described(search: Search, findings: list[Finding]) -> tuple[Break, ...]:
    """In order, but with those first that no input size cures."""
    breaks = []
    for finding in sorted(findings, key=_may_need_another_size):
        maker, kind = finding.sight.maker, finding.kind
        cause = _off_centre(finding) if kind == OFF_CENTRE else EXPLANATIONS[kind]
        for classes, replacement in REPLACEMENTS.items():
            if isinstance(maker, classes):
                cause += f" In place of {type(maker).__name__}, use {replacement}."
        message = f"Equivariance breaks {_where(search.subject, finding)}. {cause}"
        breaks.append(
            Break("" if maker is None else search.subject.names.get(maker, ""), kind, message)
        )
    return tuple(dict.fromkeys(breaks))


def diagnose(search: Search, findings: list[Finding]) -> tuple[Diagnosis, tuple[Break, ...]]:
    breaks = described(search, findings)
    lines = [*_swapped_axes(search), *(each.message for each in breaks)]
    lines += [CENTRED] * any(each.kind == OFF_CENTRE for each in breaks)
    off_centre = all(map(_may_need_another_size, findings))
    # A function that hides its layers may resample, as an onnxruntime session does.
    is_hidden = search.inputs.size and not search.layers and not search.subject.names
    sizes = partial(nearest_sizes, replace(search)) if off_centre or is_hidden else None
    return Diagnosis(breaks[0].module, off_centre, "\n".join(lines), sizes), breaks


def _may_need_another_size(finding: Finding) -> bool:
    maker = finding.sight.maker
    return finding.kind == OFF_CENTRE and not np.any(getattr(maker, "output_padding", 0))


def _off_centre(finding: Finding) -> str:
    maker, size = finding.sight.maker, (finding.before or finding.sight).size
    if is_transposed(maker):
        return "Its output_padding extends two sides only, at any size."
    stride, what = getattr(maker, "stride", None), "A stride or a pool there"
    if isinstance(stride, int | tuple):
        what = f"Its stride of {np.max(stride) if np.ptp(stride) == 0 else stride}"
    return f"{what} is off centre on {by(size)} {'voxels' if len(size) == 3 else 'pixels'}."


def _where(subject: Subject, finding: Finding) -> str:
    def called(module: nn.Module | None) -> str:
        if module is None or module is subject.model:
            return f"the {type(subject.model).__name__} itself"
        kind = type(module).__name__
        return (
            f"model.{subject.names[module]} ({kind})" if module in subject.names else f"one {kind}"
        )

    before, sight, _ = finding
    steps = []
    previous = before.place.module if before is not None and before.place.is_output else None
    if previous not in (None, sight.maker, subject.model):
        steps.append(f"after {called(previous)}")
    if not sight.place.is_output:
        steps.append(f"before {called(sight.place.module)}")
    return f"in {called(sight.maker)}{', ' if steps else ''}{' and '.join(steps)}"


def _swapped_axes(search: Search) -> list[str]:
    """Advice for a model whose first steerable layer gets the input with its axes reordered."""
    if not search.layers:
        return []
    sent, got = as_array(search.subject.tensors(search.inputs)[0]), search.layers[0].x.values
    for axes in permutations(range(1, got.ndim)):
        order, restored = (0, *axes), got.transpose(0, *axes)
        is_varied = restored.shape == sent.shape and got.std() > 0
        if is_varied and abs(np.corrcoef(restored.ravel(), sent.ravel())[0, 1]) > 0.99:
            advice = (
                "The model reorders the axes of its input, so measure lambda x: "
                f"model(x.permute{order}), and undo any such change to the images that it returns."
            )
            return [advice] * (list(order) != sorted(order))
    return []
