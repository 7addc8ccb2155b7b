"""Telling checkpoints of different bases apart, when their shapes match.

The format, basis and interpolation are spelled in the name of a key, where neither a change of
dtype nor weight averaging can touch them.
"""

from collections.abc import Iterable

FORMAT = 1
MARKER_START = "filtra_format_"


def marker(basis: str, interpolation: str) -> str:
    return f"{MARKER_START}{FORMAT}__{basis.replace('-', '_')}__{interpolation}"


def find_marker(keys: Iterable[str], prefix: str = "") -> str | None:
    start = prefix + MARKER_START
    return next((key.removeprefix(prefix) for key in keys if key.startswith(start)), None)


def refusal(expected: str | None, keys: Iterable[str], prefix: str) -> str | None:
    """Why a layer with the expected marker (None if it is harmonic) cannot load these keys."""
    found = find_marker(keys, prefix)
    if found == expected or (found is None and prefix + "weights" not in keys):
        return None
    where = f"layer {prefix[:-1]!r}" if prefix else "the layer"
    if found is not None and not found.startswith(f"{MARKER_START}{FORMAT}__"):
        return (
            f"{where} reads checkpoint format {FORMAT}, but the checkpoint is marked {found!r}; "
            "upgrade filtra-escnn"
        )
    message = (
        f"{where} has {_describe(expected)}, but the checkpoint has {_describe(found)}. Load it "
        f"into a model built with the checkpoint's basis, then call filtra_escnn.convert on that."
    )
    if found is None:
        message += (
            f" (If these are FILTRA weights that were saved without their key "
            f"{prefix}{expected}, load {{**model.state_dict(), **checkpoint}}.)"
        )
    return message


def _describe(name: str | None) -> str:
    if name is None:
        return "basis='harmonic'"
    basis, _, interpolation = name.partition("__")[2].partition("__")
    return f"basis={basis.replace('_', '-')!r}, interpolation={interpolation!r}"
