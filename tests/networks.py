"""The networks of benchmarks/published.py, at their smallest."""

import sys

from support import ROOT

import filtra_escnn

sys.path.append(str(ROOT / "benchmarks"))
from published import NETWORKS, tensors, training_step  # noqa: E402

__all__ = ["NETWORKS", "small_network", "tensors", "training_step"]


def small_network(name, host, basis="filtra-full", device="cpu"):
    """A network and a batch of two for it: call `model(*inputs)`."""
    with filtra_escnn.use_basis(basis):
        model = NETWORKS[name](host.name, fields=1).to(device)
    return model, model.inputs(2, model.small_size, device=device)
