"""The field types at a model's two ends: those that the caller gives, or those of its layers."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch

from ..._hosts.geometric import is_field_type, is_geometric
from ..._hosts.protocols import FieldType
from ..calling import declared_types
from ..watching import Nested, leaves, watching
from .actions import Action
from .inputs import Inputs
from .subject import Batch, Subject, as_array

INVARIANT = "invariant"
OutTypes: TypeAlias = "FieldType | str | None | Sequence[OutTypes] | Mapping[str, OutTypes]"


def checked_action(subject: Subject, argument: str, field_type: object) -> Action:
    if not is_field_type(field_type):
        invariant = f", or {INVARIANT!r}" if argument.startswith("out_type") else ""
        raise TypeError(
            f"{argument}={field_type!r} is not a field type; pass a FieldType{invariant}"
        )
    return subject.action(field_type)


def first_layers_inputs(subject: Subject, make: Callable[[FieldType], Inputs]) -> Inputs:
    """Inputs of the first layer's type, if they reach it as they are, or if it takes scalars."""
    failure = None
    for candidate in declared_types(subject.names, "in_type"):
        inputs = make(candidate)
        passage = _Passage(subject)
        try:
            passage.run(inputs.few())
        except Exception as error:
            if passage.first is None and isinstance(error, AttributeError | NameError):
                raise  # A mistake in the model, whatever the input.
            failure = failure or error
        if passage.first is not None and passage.first.field_type == candidate:
            sent = as_array(subject.tensors(inputs.few())[0])
            if _is_scalar(candidate) or _are_equal(passage.first.values, sent):
                return inputs
            break
    cause = f". The model raised {type(failure).__name__}: {failure}" if failure else ""
    raise TypeError(
        "in_type=None, and no first layer shows it; pass a FieldType, or a list of them for a "
        f"model with several inputs{cause}"
    ) from failure


def output_actions(
    subject: Subject, inputs: Inputs, outputs: dict[str, Batch], out_type: OutTypes
) -> dict[str, Action]:
    """How each output should transform. `out_type` is one for all, or nested like the outputs."""
    given = leaves(out_type)
    if given.keys() == {""}:
        given = dict.fromkeys(outputs, out_type)
    for path in given.keys() - outputs:
        known = ", ".join(f"output{path}" for path in outputs)
        raise ValueError(f"out_type{path} matches no output; the module returns {known}")
    declared = leaves(getattr(subject.model, "out_type", None))

    actions, passage = {}, None
    for path, output in outputs.items():
        known_types = given.get(path), output.field_type, declared.get(path)
        field_type = next((entry for entry in known_types if entry is not None), None)
        if field_type is None:
            if passage is None:
                passage = _Passage(subject)
                passage.run(inputs.few())
            actions[path] = passage.action_on(path)
        elif isinstance(field_type, str) and field_type == INVARIANT:
            actions[path] = Action(inputs.group)
        else:
            actions[path] = checked_action(subject, f"out_type{path}", field_type)
            channels = sum(field.size for field in actions[path].fields)
            if channels != output.values.shape[1]:
                raise ValueError(
                    f"out_type{path} has {channels} channels and the output "
                    f"{output.values.shape[1]}; pass the output's field type, or {INVARIANT!r}"
                )
    return actions


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """A vector equals an image of one pixel."""
    return first.shape[:2] == second.shape[:2] and np.array_equal(first.ravel(), second.ravel())


def _is_scalar(field_type: FieldType) -> bool:
    return all(field.is_trivial() for field in field_type.representations)


class _Passage:
    """The geometric tensors of one forward pass."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.first: Batch | None = None
        self.made: list[tuple[torch.Tensor, FieldType]] = []
        self.has_head = False  # Whether a torch layer with weights follows the last of them.
        self.outputs: dict[str, Batch] = {}

    def run(self, inputs: Inputs) -> None:
        with watching(self.subject.model, self._enter, self._leave):
            self.outputs = self.subject(inputs)

    def _enter(self, module: torch.nn.Module, arguments: Nested) -> None:
        if self.first is None and module is not self.subject.model:
            for x in filter(is_geometric, leaves(arguments).values()):
                self.first = Batch(as_array(x.tensor).copy(), x.type)

    def _leave(self, module: torch.nn.Module, result: Nested) -> None:
        self.has_head |= module is not self.subject.model and any(
            True for _ in module.parameters(recurse=False)
        )
        for y in filter(is_geometric, leaves(result).values()):
            self.made.append((y.tensor, y.type))
            self.has_head = False

    def action_on(self, path: str) -> Action:
        """The type of the layer that made this output; for a lone output, of the last layer."""
        values = self.outputs[path].values
        for tensor, field_type in reversed(self.made):
            if tensor.numel() == values.size and _are_equal(as_array(tensor), values):
                return checked_action(self.subject, f"out_type{path}", field_type)
        if self.made:
            last = self.made[-1][1]
            action = checked_action(self.subject, f"out_type{path}", last)
            is_alone = len(self.outputs) == 1
            if is_alone and _is_scalar(last):
                return Action(action.group)
            if is_alone and last.size == values.shape[1] and not self.has_head:
                return action
        raise TypeError(
            f"out_type{path}=None, and no last layer shows it; pass a FieldType, or {INVARIANT!r}"
        )
