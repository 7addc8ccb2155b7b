"""An equivariant bias has one value for each trivial irrep of the output, in channel order."""

import numpy as np

from .._math.fields import Fields
from .._math.group import TRIVIAL


def bias_tables(targets: list[Fields]) -> tuple[int, np.ndarray, np.ndarray]:
    """The number of values, and for each channel the values that it adds up and their factors."""
    trivial = [
        [copy.columns[:, 0] for copy in fields.kind.copies if copy.irrep == TRIVIAL]
        for fields in targets
    ]
    shape = sum(fields.channels.size for fields in targets), max(map(len, trivial))
    index, scale = np.zeros(shape, dtype=np.int64), np.zeros(shape)
    in_order = sorted(
        (
            (channels, columns)
            for fields, columns in zip(targets, trivial, strict=True)
            for channels in fields.channels
        ),
        key=lambda field: field[0][0],
    )
    size = 0
    for channels, columns in in_order:
        for slot, column in enumerate(columns):
            index[channels, slot], scale[channels, slot] = size, column
            size += 1
    return size, index.ravel(), scale
