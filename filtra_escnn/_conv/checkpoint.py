"""Telling checkpoints apart whose weights have the same shape and another meaning.

One extra key spells the basis and its options in its name. Its value holds the record: a line of
text, one bit in the sign of each number. Neither casts nor weight averaging can touch those.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._basis.expansion import Expansion
from .._math.bases import HARMONIC
from .._math.fields import FieldKind, Fields
from .._math.group import TRIVIAL, Group, digest
from .._torch import run_while_compiling
from .options import describe

MARKER_START = "filtra_format_"
KEY_START = f"{MARKER_START}1__"  # Format 1 fixed the key's name, and held a zero in it.
RECORD_START = "format 2: "
LONGEST_TYPE = 80
ISOTROPIC = "isotropic"


class SavedOptions(NamedTuple):
    basis: str
    interpolation: str | None
    isotropic: bool


class Marker(NamedTuple):
    key: str
    record: str

    @classmethod
    def of(cls, expansion: Expansion, groups: int) -> "Marker":
        group, _, _, size, basis, interpolation = expansion.recipe
        key = KEY_START + "__".join(filter(None, [basis.replace("-", "_"), interpolation]))
        sides = (_type_name(group, side) for side in (expansion.sources, expansion.targets))
        record = f"{group.name}, kernel_size={size}, {' -> '.join(sides)}"
        return cls(key, record + f", groups={groups}" * (groups > 1))

    @classmethod
    def isotropic(cls, plain: "Marker | None") -> "Marker":
        """From that of the same layer without the option. A harmonic one has none."""
        key, record = plain or (KEY_START + HARMONIC, HARMONIC)
        return cls(f"{key}__{ISOTROPIC}", f"{record}, {ISOTROPIC}")

    def tensor(self, like: Tensor) -> Tensor:
        return torch.tensor(signs_of(self.record), dtype=like.dtype, device=like.device)


@run_while_compiling
def signs_of(record: str) -> tuple[float, ...]:
    bits = np.unpackbits(np.frombuffer(f"{RECORD_START}{record}".encode(), np.uint8))
    return tuple((bits * 2.0 - 1).tolist())


def find_key(keys: Iterable[str], prefix: str = "") -> str | None:
    start = prefix + MARKER_START
    return next((key.removeprefix(prefix) for key in keys if key.startswith(start)), None)


def weight_keys(keys: Iterable[str], prefix: str) -> list[str]:
    """Those of a layer's weights, also after pruning or a parametrisation."""
    starts = f"{prefix}weights_", f"{prefix}parametrizations.weights."
    return [key for key in keys if key == f"{prefix}weights" or key.startswith(starts)]


def options_in(key: str | None) -> SavedOptions:
    """What a marker's key spells. A stock layer has no key."""
    basis, *options = [HARMONIC] if key is None else key.split("__")[1:]
    interpolation = next((option for option in options if option != ISOTROPIC), None)
    return SavedOptions(basis.replace("_", "-"), interpolation, ISOTROPIC in options)


def saved_options(state: Mapping[str, Tensor], prefix: str) -> SavedOptions | None:
    """Those of the layer that was saved under this prefix, if the checkpoint shows them."""
    key = find_key(state, prefix)
    if key is None:
        is_shown = any(name.startswith(f"{prefix}_basisexpansion.") for name in state)
    else:
        is_shown = key.startswith(KEY_START)
    return options_in(key) if is_shown and weight_keys(state, prefix) else None


def refusal(marker: Marker | None, state: Mapping[str, Tensor], prefix: str) -> str | None:
    """Why a layer with this marker (None if it is as the host's) cannot load this checkpoint."""
    has_weights = bool(weight_keys(state, prefix))
    if not has_weights and find_key(state, prefix) is None:
        return None
    where = f"layer {prefix[:-1]!r}" if prefix else "the layer"
    expected, found = None if marker is None else marker.key, find_key(state, prefix)
    if found is not None and not found.startswith(KEY_START):
        return f"{where} cannot read a checkpoint that is marked {found!r}; upgrade filtra-escnn"
    if found != expected:
        remedy = (
            "To give each layer the checkpoint's options and load it, call "
            "filtra_escnn.load_as_saved(model, checkpoint). filtra_escnn.convert can then change "
            "the basis."
        )
        if saved_options(state, prefix) is None:
            remedy = (
                "Load it into a model that is built with the checkpoint's options. If these are "
                f"this model's weights, saved without their key {prefix}{expected}, load "
                "{**model.state_dict(), **checkpoint}."
            )
        own, saved = (describe(*options_in(key)) for key in (expected, found))
        return f"{where} has {own}, but the checkpoint has {saved}. {remedy}"
    # A layer that is left out of a checkpoint may leave its marker behind.
    if marker is None or not has_weights:
        return None
    record = _read(state[prefix + marker.key])
    if record is None or record == RECORD_START + marker.record:
        return None
    if not record.startswith(RECORD_START) or state[prefix + marker.key].numel() % 8:
        return (
            f"{where} cannot read the checkpoint's record {record[:40]!r}; it is damaged, or "
            "needs you to upgrade filtra-escnn"
        )
    return (
        f"{where} has [{marker.record}], but the checkpoint has "
        f"[{record.removeprefix(RECORD_START)}], so its weights mean another filter. Build the "
        "layer with the checkpoint's gspace and field types."
    )


def _read(value: object) -> str | None:
    """The record, or None if there is none to read, as in format 1."""
    if not isinstance(value, Tensor):
        return ""
    if value.is_meta or value.numel() <= 1:
        return None
    return np.packbits((value.flatten().float() > 0).tolist()).tobytes().decode("ascii", "replace")


def _type_name(group: Group, side: list[Fields]) -> str:
    """The fields in order, named by their matrices, so that both hosts agree."""
    names = {}
    for fields in side:
        name = _kind_name(group, fields.kind)
        for channels in fields.channels:
            offsets = channels - channels[0]
            in_order = (offsets == np.arange(len(offsets))).all()
            names[channels[0]] = name if in_order else f"interleaved {name} #{digest(offsets, 1)}"
    runs = groupby(name for _, name in sorted(names.items()))
    text = " + ".join(f"{len(list(run))} {name}" for name, run in runs)
    if len(text) <= LONGEST_TYPE:
        return text
    return f"{text[:LONGEST_TYPE]}... #{digest(np.frombuffer(text.encode(), np.uint8), 1)}"


def _kind_name(group: Group, kind: FieldKind) -> str:
    if kind.matrices is None:
        return "regular"
    irrep = kind.copies[0].irrep
    if len(kind.copies) == 1 and np.allclose(kind.matrices, group.irrep(irrep)):
        return "trivial" if irrep == TRIVIAL else f"irrep({group.irrep_name(irrep)})"
    # Stored digests are of two matrices at the least. The identity makes up the number.
    generators = kind.matrices[np.pad(group.generators, (0, int(len(group.generators) < 2)))]
    return f"of size {kind.size} #{digest(generators)}"
