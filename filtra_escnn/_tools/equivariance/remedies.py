"""What to use in place of one of torch's norms, which give each channel a weight of its own."""

from collections.abc import Iterable

from torch import nn

REPLACEMENTS: dict[tuple[type[nn.Module], ...], str] = {
    (nn.GroupNorm,): "filtra_escnn.nn.GroupNorm",
    (nn.LayerNorm,): "filtra_escnn.nn.LayerNorm",
    (nn.RMSNorm,): "filtra_escnn.nn.RMSNorm",
    (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d): "filtra_escnn.nn.InstanceNorm",
    (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm): "the host's InnerBatchNorm",
}


def remedies(culprits: Iterable[nn.Module | None]) -> str:
    """A sentence, after a space, for each kind of norm among them."""
    sentences = (
        f" In place of {type(culprit).__name__}, use {replacement}."
        for culprit in culprits
        for classes, replacement in REPLACEMENTS.items()
        if isinstance(culprit, classes)
    )
    return "".join(dict.fromkeys(sentences))
