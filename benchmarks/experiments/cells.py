"""How the manual's tables are written."""

import re
from collections.abc import Iterable

from filtra_escnn._lab.train import pairs


def markdown(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    header, *rows = (["", *map(str, cells), ""] for cells in (header, *rows))
    lines = [" | ".join(cells).strip() for cells in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 3))
    return re.sub(r"(?<=[ *(])-(?=\d)", "−", "\n".join(lines))


def gap_cell(scores: pairs.Scores, baseline: pairs.Scores) -> str:
    """Bold if its interval leaves out zero."""
    gap = pairs.difference(scores, baseline)
    if gap is None:
        return pairs.mean_and_spread(scores)
    if gap["interval"] is None:
        return f"{gap['mean']:+.1f}"
    cell = f"{gap['mean']:+.1f} ± {gap['interval'][1] - gap['mean']:.1f}".replace("-0.0", "+0.0")
    return f"**{cell}**" if pairs.sign(gap) else cell
