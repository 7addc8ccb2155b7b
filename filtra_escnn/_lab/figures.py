"""The picture that both commands draw. No picture touches pyplot's global state."""

import numpy as np
import torch
from matplotlib.figure import Figure

from .._hosts.host import convolutions

Filters = list[list[list[list[float | None]]]]  # [field][channel of the field][k][k]
MOST_ORIENTATIONS = 16


@torch.no_grad()
def first_filters(model: torch.nn.Module, fields: int = 2) -> Filters:
    """What the first fields of the first spatial layer apply to one channel.

    Of a volume's filters, it is the middle slice.
    """
    layers = [layer for _, layer, _ in convolutions(model)]
    if not layers:
        return []
    layer = next((layer for layer in layers if layer.kernel_size > 1), layers[0])
    kernel = layer.expand_parameters()[0].cpu().double().numpy()
    kernel = kernel[0] if hasattr(layer, "output_padding") else kernel[:, 0]
    kernel = kernel[:, kernel.shape[1] // 2] if kernel.ndim == 4 else kernel
    ends = np.cumsum([field.size for field in layer.out_type.representations])
    return [f.round(5).tolist() for f in np.split(kernel, ends)[:fields] if len(f)]


def draw_filters(filters: dict[str, Filters]) -> Figure:
    """A row for each field, and along it the filter of each of the field's channels."""
    rows = [(n, np.array(f, float)[:MOST_ORIENTATIONS]) for n in filters for f in filters[n]]
    columns = max(len(field) for _, field in rows)
    figure = Figure(figsize=(1.6 + 0.7 * columns, 0.5 + 0.7 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), columns, squeeze=False)
    for line, (name, field) in zip(panels, rows, strict=True):
        limit = np.abs(field).max()
        for position, axes in enumerate(line):
            axes.set(xticks=[], yticks=[], visible=position < len(field))
            if position < len(field):
                axes.imshow(field[position], cmap="RdBu_r", vmin=-limit, vmax=limit)
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    figure.suptitle("First-layer filters and their rotations")
    return figure
