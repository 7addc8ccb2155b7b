"""Finding every place inside a model where equivariance is lost, and in what way."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._math.grid import maps_grid_to_itself
from ..._math.waves import transform_image
from .actions import IDENTITY, Action, Move, Symmetries, generators
from .baseline import distance, norm
from .inputs import Inputs
from .probes import WRONG, ModuleCall, centre_error, innermost_calls, layer_error
from .report import OFF_GRID
from .sights import Place, Sight, has_weights, observe, record
from .steerable import is_off_centre, is_steerable
from .subject import Subject

CHANNELS, PIXELS, BOTH, TURN = "channels", "pixels", "channels and pixels", "turn"
OFF_CENTRE, FILTER, SUBGROUP, NOT_FINITE = "off centre", "filter", "subgroup", "not finite"
UNKNOWN = "unknown"


class Finding(NamedTuple):
    before: Sight | None  # The last tensor that was surely right.
    sight: Sight
    kind: str


@dataclass
class Search:
    """Compares an upright pass with moved ones, in which each wrong tensor is set right again.

    A stretch is what lies between one tensor of a known type and the next, where it ends.
    """

    subject: Subject
    inputs: Inputs
    outputs: dict[str, Action]
    turns: list[Move]  # The generators on the grid.
    splits: list[Move]
    off_grid: list[Symmetries]
    tolerance: float
    has_own_filter: bool = False  # Whether `breaks` has met steerable code of the user's own.

    @cached_property
    def upright(self) -> dict[Place, Sight]:
        return record(self.subject, self.inputs)

    @cached_property
    def layers(self) -> list[ModuleCall]:
        typed = (sight for sight in self.upright.values() if sight.field_type is not None)
        return [x for x in innermost_calls(self.subject, typed) if is_steerable(x.module)]

    @cached_property
    def layer_errors(self) -> list[float]:
        """Each layer's own error off the grid, which conjugation hides."""
        matrices = [g for g in self._generators if not maps_grid_to_itself(g)]
        return [float(np.max([layer_error(call, g) for g in matrices])) for call in self.layers]

    @cached_property
    def _generators(self) -> list[np.ndarray]:
        return [g for group in self.off_grid for g in generators(group.matrices)]

    @property
    def _rounding(self) -> float:
        """Of one module, relative to all of its output."""
        return min(self.tolerance, self.subject.rounding) / 10

    def faulty_layers(self) -> list[Finding]:
        found = []
        for (_, layer, x, y), error in zip(self.layers, self.layer_errors, strict=True):
            if any(is_off_centre(layer, x.size, y.size, g) for g in self._generators):
                found.append(Finding(x, y, OFF_CENTRE))
            if error > WRONG:
                found.append(Finding(x, y, FILTER))
        return found

    def covers_the_model(self) -> bool:
        """Whether the split moves can stand for true turns."""
        is_sound = all(error <= OFF_GRID for error in self.layer_errors)
        return bool(self.layers) and is_sound and not self.has_own_filter

    def breaks(self) -> list[Finding]:
        stretches: dict[Place, list[Finding]] = defaultdict(list)
        for move in *self.turns, *self.splits:
            for end, finding in self.blamed(move):
                if not move.group or move.group in self.off_grid or end in stretches:
                    stretches[end].append(finding)
        places: dict[Place, list[Finding]] = defaultdict(list)
        for end, findings in stretches.items():
            if self._is_steerable(end, findings):
                self.has_own_filter = True
                continue
            # A true turn shows no kind, and so it counts only where nothing else shows a fault.
            for finding in [each for each in findings if each.kind != TURN] or findings:
                places[finding.sight.place].append(finding)
        return self.in_order(list(map(_merged, places.values())))

    def in_order(self, findings: list[Finding]) -> list[Finding]:
        order = {place: number for number, place in enumerate(self.upright)}
        return sorted(findings, key=lambda finding: order.get(finding.sight.place, 0))

    def whole_model(self) -> Finding:
        """For an error that is too small in each module to have a place."""
        return Finding(None, next(reversed(self.upright.values())), UNKNOWN)

    def blamed(self, move: Move) -> list[tuple[Place, Finding]]:
        """Where one move finds faults, each after the end of its stretch."""
        test = TURN if not move.group else PIXELS if move.channels is IDENTITY else CHANNELS
        found: list[tuple[Place, Finding]] = []
        suspects: list[Finding] = []  # Plain tensors. They count if the stretch ends wrong.
        reference, typed, previous, hint = self.upright, None, None, None
        is_lost = False  # Whether a plain tensor is wrong, and could not be set right.

        def see(sight: Sight) -> np.ndarray | None:
            nonlocal typed, previous, hint, is_lost
            if (upright := reference.get(sight.place)) is None:
                return None
            before, previous = previous, upright
            if (action := self._action(upright)) is None:
                # In any type and any layout, a move keeps the sum of the squares.
                whole = norm(upright.values)
                if abs(norm(sight.values) - whole) <= self._rounding * whole:
                    if hint is None and self._changes_lengths(move, upright, sight):
                        hint = Finding(before, upright, test)
                    return None
                suspects.extend([] if is_lost else [Finding(before, upright, test)])
                is_image = test == PIXELS and len(sight.size) in (0, len(self.inputs.size))
                right = transform_image(upright.values, move.pixels) if is_image else None
                is_lost = right is None or right.shape != sight.values.shape
                return None if is_lost or right is None else right.copy()

            right = action.moved(move, upright.values)
            kind = self._fault(move, action, typed, upright, distance(sight.values, right))
            if kind and not is_lost:
                suspects.append(hint or Finding(typed, upright, test if kind == TURN else kind))
            if kind or not is_lost:
                found.extend((sight.place, suspect) for suspect in suspects)
            suspects.clear()
            typed, hint, is_lost = upright, None, False
            is_needed = kind or sight.place.is_output  # Rounding must not build up.
            return right.copy() if is_needed and right.shape == sight.values.shape else None

        observe(self.subject, self.inputs.moved(move), see)
        return found

    def _fault(
        self, move: Move, action: Action, before: Sight | None, sight: Sight, gap: float
    ) -> str | None:
        """The kind, if a typed tensor is wrong. It is TURN where the move has to tell."""
        if sight.place.module is None and not move.concerns(action):
            return None
        if not action.includes(move.channels):
            earlier = (before and self._action(before)) or action
            is_wanted = all(map(move.concerns, self.outputs.values()))
            return SUBGROUP if is_wanted and earlier.includes(move.channels) else None
        is_layer = sight.place.is_output and is_steerable(sight.maker)
        if is_layer and before and is_off_centre(sight.maker, before.size, sight.size, move.pixels):
            return OFF_CENTRE
        # A large constant part must not hide a fault, though its rounding must not pass for one.
        allowed = self.tolerance * distance(sight.values[1:], sight.values[:-1])
        if gap <= max(allowed, self._rounding * norm(sight.values)) or (is_layer and move.group):
            return None
        return FILTER if is_layer else TURN

    def _changes_lengths(self, move: Move, upright: Sight, moved: Sight) -> bool:
        """Whether each pixel's length is wrong, be the channels the first axis or the last."""

        def is_wrong(axis: int) -> bool:
            x, y = (np.linalg.norm(s.values, axis=axis)[:, None] for s in (upright, moved))
            return distance(y, transform_image(x, move.pixels)) > self.tolerance * norm(x)

        return len(upright.size) in (0, len(self.inputs.size)) and is_wrong(1) and is_wrong(-1)

    def _action(self, sight: Sight) -> Action | None:
        if sight.place.module is None:
            return self.outputs[sight.place.path]
        return None if sight.field_type is None else self.subject.action(sight.field_type)

    def _is_steerable(self, end: Place, findings: list[Finding]) -> bool:
        """Whether a stretch that fails only the split moves may hold a filter of the user's own."""
        if not (kinds := {finding.kind for finding in findings}) <= {CHANNELS, PIXELS}:
            return False
        if not self.layers:  # Whatever convolves is hidden, as in an exported model.
            return PIXELS in kinds or not (self.subject.names and self.inputs.size)
        # A head that mixes the channels of a vector is no filter.
        heads = (x for _, x, kind in findings if kind == CHANNELS and x.place.is_output)
        if any(not x.size and has_weights(x.maker) for x in heads):
            return False
        return len(kinds) == 2 and (bool(self.turns) or self._turns_well(end))

    def _turns_well(self, end: Place) -> bool:
        """With no symmetry of the grid, only a true turn tells a steerable filter from another."""
        turn = generators(self.off_grid[0].matrices)[0]
        inputs = replace(self.inputs, samples=8, pivot=np.zeros(len(turn)), fades=True)
        upright, turned = (record(self.subject, inputs.moved(Move(g, g))) for g in (IDENTITY, turn))
        errors = [0.0]
        for place, sight in upright.items():
            if (action := self._action(sight)) is not None and action.includes(turn):
                errors.append(centre_error(action, turn, sight.values, turned[place].values))
                if place == end:
                    return errors[-1] - errors[-2] <= WRONG
        return False


def _merged(findings: list[Finding]) -> Finding:
    """One for a place, from the tests that it fails."""
    (before, sight, _), kinds = findings[0], {finding.kind for finding in findings}
    resamples = before is not None and before.size and sight.size and before.size != sight.size
    if not np.isfinite(sight.values).all():
        kind = NOT_FINITE
    elif others := kinds - {CHANNELS, PIXELS, TURN}:
        kind = max(others)
    elif CHANNELS in kinds:
        kind = CHANNELS if len(kinds) == 1 else BOTH
    else:
        is_layer = has_weights(sight.maker) and hasattr(sight.maker, "kernel_size")
        kind = OFF_CENTRE if resamples and not is_layer else PIXELS
    return Finding(before, sight, kind)
