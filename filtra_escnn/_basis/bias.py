"""An equivariant bias has one value for each trivial irrep of the output, in channel order."""

import numpy as np

from .._math.fields import Fields
from .._math.group import TRIVIAL


def bias_rows(targets: list[Fields]) -> np.ndarray:
    """What each value adds to the channels of these fields: [values, channels]."""
    terms = [
        (channels, copy.columns[:, 0])
        for fields in targets
        for channels in fields.channels
        for copy in fields.kind.copies
        if copy.irrep == TRIVIAL
    ]
    rows = np.zeros((len(terms), sum(fields.channels.size for fields in targets)))
    for value, (channels, column) in enumerate(sorted(terms, key=lambda term: term[0][0])):
        rows[value, channels] = column
    return rows
