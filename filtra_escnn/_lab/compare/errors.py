"""The equivariance error of a layer, and of a whole model if its inputs' types can be found."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..._hosts.geometric import is_field_type, is_geometric, owner
from ..._hosts.layers import geometry_of
from ..._hosts.protocols import FieldType, GeometricTensor, HostLayer
from ..._tools.calling import Examples, declared_types, typical_tensor
from ..._tools.copying import copy_model
from ..._tools.equivariance import EquivarianceReport
from ..._tools.equivariance.measurement import Measurement
from ..._tools.equivariance.report import PROVES_NOTHING
from ..._tools.watching import Nested, leaves, watching
from .arguments import IMAGES, caller_of, samples_for
from .results import Errors


def layer_error(layer: HostLayer, shape: torch.Size) -> Errors:
    geometry = geometry_of(layer)
    least = geometry.span + 2
    # A small input on which the stride falls as it does on the real one.
    size = tuple(
        min(side, least + (side - least) % (2 * stride))
        for side, stride in zip(shape[2:], geometry.stride, strict=True)
    )
    return _errors(Measurement(layer, size=size, samples=IMAGES).report)


def model_error(
    model: torch.nn.Module, x: Examples, invariant: bool, notes: list[str]
) -> Errors | None:
    try:
        posed = _Posed(copy_model(model), x).eval()
        out_type = "invariant" if invariant else None
        sizes, samples = [s[2:] or None for s in posed.shapes.values()], samples_for(x.shapes)
        report = Measurement(posed, posed.types(), out_type, [*sizes], samples=samples).report
        if not report.is_constant:
            return _errors(report)
        cause = f"its output {PROVES_NOTHING}"
    except Exception as error:  # The model runs, so the other figures are still worth having.
        cause = str(error)
    if cause.startswith("out_type"):
        cause = (
            "no layer shows the type of its output; give the model an out_type attribute, or "
            "pass --invariant if it returns invariants"
        )
    notes.append(f"The errors are the layers', as the model's cannot be known: {cause}")
    return None


def _errors(report: EquivarianceReport) -> Errors:
    elements = [element._asdict() for element in report.elements]
    return {"on_grid": report.on_grid, "off_grid": report.off_grid, "elements": elements}


class _Posed(torch.nn.Module):
    """The model as a function of the inputs that a rotation changes."""

    def __init__(self, model: torch.nn.Module, x: Examples) -> None:
        super().__init__()
        self.model, self.x, self.call = model, x, caller_of(model, x)
        self.out_type = getattr(model, "out_type", None)
        # An index or a step number, one for each image, is the same in every pose.
        self.shapes = {
            place: tuple(tensor.shape)
            for place, tensor in enumerate(x.tensors)
            if tensor.dim() > (1 if tensor.is_floating_point() else 2)
        }
        types = declared_types(model.modules(), "in_type")
        has_volumes = any(field_type.gspace.dimensionality == 3 for field_type in types)
        for shape in self.shapes.values():
            if len(shape) not in (2, 4, 4 + has_volumes):
                raise TypeError(f"the input of shape {shape} is neither images nor vectors")

    def forward(self, *posed: Tensor) -> Nested:
        batch = next(iter(self.shapes.values()))[0]
        rows = torch.arange(len(posed[0]), device=posed[0].device) % batch
        held = [x[rows] if x.shape[:1] == (batch,) else x for x in self.x.tensors]
        held = [x.to(posed[0].dtype) if x.is_floating_point() else x for x in held]
        given = dict(zip(self.shapes, posed, strict=True))
        return self.call(*(given.get(place, x) for place, x in enumerate(held)))

    @torch.no_grad()
    def types(self) -> list[FieldType]:
        """Those that the arguments or the model declare, or in which the inputs reach a module."""
        own = getattr(self.model, "in_type", None)
        declared = list(own) if isinstance(own, Sequence) else [own]
        if len(declared) != len(self.shapes):
            declared = [None] * len(self.shapes)
        probes = [torch.randn(shape).to(typical_tensor(self)) for shape in self.shapes.values()]
        seen: list[GeometricTensor] = []
        with watching(self, lambda _, x: seen.extend(filter(is_geometric, leaves(x).values()))):
            self(*(probe.clone() for probe in probes))

        types = []
        for place, probe, stated in zip(self.shapes, probes, declared, strict=True):
            found = itertools.chain([self.x.wrapping[place], stated], _types_seen(probe, seen))
            if (field_type := next(filter(is_field_type, found), None)) is None:
                raise TypeError(
                    f"no layer shows the type of the input of shape {self.shapes[place]}; give "
                    "the model an in_type attribute, which for several inputs is a list"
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
        if (
            is_scalar
            and probe.dim() == x.tensor.dim() > 2
            and x.tensor.shape[:2] == probe.shape[:2]
        ):
            yield x.type
