"""The comparison off the grid: one output pixel, and inputs that turn about its place."""

import numpy as np

from ..._hosts.host import host_of
from .actions import gap
from .inputs import Inputs
from .subject import Output, Subject

# The distances between an output's pixels that are tried, in pixels of the input.
OUTPUT_SPACINGS = 1, 2, 3, 4, 8, 16, 32, 1 / 2, 1 / 4


class Centre:
    """Serves the outputs that are given, which all have one height and width."""

    def __init__(self, subject: Subject, inputs: Inputs, outputs: dict[str, Output]) -> None:
        self.subject, self.inputs, self.paths = subject, inputs, list(outputs)
        values = outputs[self.paths[0]].values
        height, width = values.shape[2:]
        self.row, self.column = height // 2, width // 2
        # A model may pool over the image, whose corners change when the waves turn.
        host = host_of(subject.module)
        is_one_layer = host is not None and isinstance(subject.module, host.layers)
        self.fade = (height, width) == (1, 1) and not is_one_layer

        # An even output has no pixel at the centre, but one half a step from it.
        self.pivot = halves = np.array([1 - width % 2, height % 2 - 1]) / 2
        if halves.any():
            row, column = self.row - int(halves[1] != 0), self.column - int(halves[0] != 0)

            def mismatch(spacing: float) -> float:
                shifted = subject(inputs, inputs.about(-2 * spacing * halves, np.eye(2), False))
                neighbour = shifted[self.paths[0]].values[:, :, row, column]
                return gap(neighbour, values[:, :, self.row, self.column])

            self.pivot = min(OUTPUT_SPACINGS, key=mismatch) * halves
        self.reference = self.under(np.eye(2))

    def under(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.subject(self.inputs, self.inputs.about(self.pivot, matrix, self.fade))
        return {path: outputs[path].values[:, :, self.row, self.column] for path in self.paths}
