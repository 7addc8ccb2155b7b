"""The field types at a model's two ends: those that the caller gives, or those of its layers."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from ..._hosts.geometric import is_field_type
from ..._hosts.protocols import FieldType
from ..calling import declared_types
from ..watching import leaves
from .actions import Action
from .inputs import Inputs
from .sights import Sight, has_weights, observe, record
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
    failure, first = None, list[Sight]()

    def see(sight: Sight) -> None:
        is_given = not sight.place.is_output and sight.place.module is not subject.model
        if not first and is_given and sight.field_type is not None:
            first.append(sight._replace(values=sight.values.copy()))

    for candidate in declared_types(subject.names, "in_type"):
        inputs = make(candidate)
        first.clear()
        try:
            observe(subject, inputs.few(), see)
        except Exception as error:
            if not first and isinstance(error, AttributeError | NameError):
                raise  # A mistake in the model, whatever the input.
            failure = failure or error
        if first and first[0].field_type == candidate:
            sent = as_array(subject.tensors(inputs.few())[0])
            if inputs.each[0].action.is_scalar or _are_equal(first[0].values, sent):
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

    actions, sights = {}, None
    for path, output in outputs.items():
        known_types = given.get(path), output.field_type, declared.get(path)
        field_type = next((entry for entry in known_types if entry is not None), None)
        if field_type is None:
            sights = sights or list(record(subject, inputs.few()).values())
            actions[path] = _action_of_last_layer(subject, sights, path)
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


def _action_of_last_layer(subject: Subject, sights: list[Sight], path: str) -> Action:
    """The type of the layer that made this output; for a lone output, of the last layer."""
    outputs = {sight.place.path: sight.values for sight in sights if sight.place.module is None}
    results = [sight for sight in sights if sight.place.is_output and sight.place.module]
    made = [sight for sight in results if sight.field_type is not None]
    for sight in reversed(made):
        if _are_equal(sight.values, outputs[path]):
            return checked_action(subject, f"out_type{path}", sight.field_type)
    if made and len(outputs) == 1:
        action = checked_action(subject, f"out_type{path}", made[-1].field_type)
        if action.is_scalar:
            return Action(action.group)
        later = takewhile(lambda sight: sight is not made[-1], reversed(results))
        has_head = any(has_weights(x.maker) and x.maker is not subject.model for x in later)
        if made[-1].values.shape[1] == outputs[path].shape[1] and not has_head:
            return action
    raise TypeError(
        f"out_type{path}=None, and no last layer shows it; for a classifier, pass "
        f"out_type={INVARIANT!r}, and otherwise the output's FieldType"
    )
