"""The equivariance error of a whole model, wherever the types of its inputs can be worked out."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..._hosts.geometric import is_field_type, is_geometric, owner
from ..._hosts.protocols import FieldType, GeometricTensor
from ..._tools.calling import typical_tensor
from ..._tools.copying import copy_model
from ..._tools.equivariance import EquivarianceReport
from ..._tools.equivariance.measurement import Measurement
from ..._tools.equivariance.report import PROVES_NOTHING
from ..._tools.watching import leaves, watching
from .arguments import SAMPLES, Arguments, Calling


def whole_error(model: torch.nn.Module, examples: Arguments, invariant: bool) -> EquivarianceReport:
    # An index or a step number, one for each image, is the same in every pose.
    places = [n for n, x in enumerate(examples.tensors) if x.dim() > 2 - x.is_floating_point()]
    for shape in (examples.shapes[place] for place in places):
        if len(shape) not in (2, 4):
            raise TypeError(f"the input of shape {tuple(shape)} is neither images nor vectors")
    posed = _Posed(copy_model(model), examples, places).eval()
    sizes = [(s[2], s[3]) if len(s) == 4 else None for s in (examples.shapes[n] for n in places)]
    out_type = "invariant" if invariant else None
    report = Measurement(posed, _types(posed), out_type, [*sizes], samples=SAMPLES).report
    if report.is_constant:
        raise ValueError(f"its output {PROVES_NOTHING}")
    return report


class _Posed(torch.nn.Module):
    """The model as a function of the inputs that a rotation changes."""

    def __init__(self, model: torch.nn.Module, examples: Arguments, places: list[int]) -> None:
        super().__init__()
        self.calling, self.places = Calling(model, examples), places
        self.out_type = getattr(model, "out_type", None)

    def forward(self, *posed: Tensor) -> object:
        tensors = self.calling.examples.tensors
        batch = len(tensors[self.places[0]])
        rows = torch.arange(len(posed[0]), device=posed[0].device) % batch
        held = [x[rows] if x.shape[:1] == (batch,) else x for x in tensors]
        held = [x.to(posed[0].dtype) if x.is_floating_point() else x for x in held]
        given = dict(zip(self.places, posed, strict=True))
        return self.calling(*(given.get(place, x) for place, x in enumerate(held)))


@torch.no_grad()
def _types(posed: _Posed) -> list[FieldType]:
    """Those that the examples or the model declare, or with which the inputs reach a module."""
    examples, own = posed.calling.examples, getattr(posed.calling.model, "in_type", None)
    declared = list(own) if isinstance(own, Sequence) else [own]
    if len(declared) != len(posed.places):
        declared = [None] * len(posed.places)
    like = typical_tensor(posed)
    probes = [torch.randn(examples.shapes[place]).to(like) for place in posed.places]
    seen: list[GeometricTensor] = []
    with watching(posed, lambda _, x: seen.extend(filter(is_geometric, leaves(x).values()))):
        posed(*(probe.clone() for probe in probes))

    types = []
    for place, probe, stated in zip(posed.places, probes, declared, strict=True):
        found = itertools.chain([examples.types[place], stated], _types_seen(probe, seen))
        if (field_type := next(filter(is_field_type, found), None)) is None:
            raise TypeError(
                f"no layer shows the type of the input of shape {tuple(probe.shape)}; give the "
                "model an in_type attribute, which for several inputs is a list"
            )
        types.append(field_type)
    return types


def _types_seen(probe: Tensor, seen: list[GeometricTensor]) -> Iterator[FieldType]:
    """The fields that hold its values, or else scalars of its shape, as after `x / 255`."""
    planes = probe.reshape(*probe.shape[:2], -1)
    for x in seen:
        fields, values = x.type.representations, x.tensor.reshape(*x.tensor.shape[:2], -1)
        starts = [0, *itertools.accumulate(field.size for field in fields)]
        for first, start in enumerate(starts):
            part = values[:, start : start + planes.shape[1]]
            is_alike = part.shape[:2] == planes.shape[:2] and planes.shape[2] in (1, part.shape[2])
            if is_alike and start + part.shape[1] in starts and (part == planes).all():
                last = starts.index(start + part.shape[1])
                yield owner(x.type).nn.FieldType(x.type.gspace, fields[first:last])
    for x in seen:
        is_scalar = all(field.is_trivial() for field in x.type.representations)
        if is_scalar and probe.dim() == 4 and x.tensor.shape[:2] == probe.shape[:2]:
            yield x.type
