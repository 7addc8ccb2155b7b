"""What `compare` measures of one built model."""

import io
from collections.abc import Callable

import torch

from ..._tools.calling import Examples
from ..._tools.copying import copy_model
from ..._tools.watching import Nested
from .. import steps
from ..building import named_layers
from ..timing import peak_bytes
from .arguments import call_of
from .breakdown import seconds_by_kind


class Variant:
    """A model whose layers all have one algorithm, and its inputs."""

    def __init__(self, model: torch.nn.Module, x: Examples, algorithm: str) -> None:
        self.model, self.x, self.layers = model, x, named_layers(model)
        for layer in self.layers.values():
            layer.algorithm = algorithm
        self.call = call_of(model, x)
        # With no learning rate, the step costs the same and the weights stay as they were.
        self.optimiser = torch.optim.Adam(model.parameters(), lr=0.0)

    def training_step(self) -> None:
        steps.training_step(self.call, self.optimiser)

    def inference(self) -> tuple[torch.nn.Module, Callable[[], Nested]]:
        """A copy in eval mode, and its call."""
        model = self._copy(training=False)
        return model, torch.no_grad()(call_of(model, self.x))

    def module_seconds(self, rounds: int) -> dict[str, dict[str, float]]:
        (model, infer), device = self.inference(), self.x.device
        infer()  # The first call expands the filters, and finds how to pass the inputs.
        return {
            "training_step": seconds_by_kind(self.model, self.call, self.optimiser, device, rounds),
            "inference": seconds_by_kind(model, infer, None, device, rounds),
        }

    def peak_memory(self) -> int:
        """Parameters, buffers and Adam's state, and the most that a training step adds."""
        state = [t for entry in self.optimiser.state.values() for t in entry.values()]
        held = {id(t): t.nbytes for t in (*self.model.parameters(), *self.model.buffers(), *state)}
        return sum(held.values()) + peak_bytes(self.training_step, self.x.device)

    def checkpoint_bytes(self, mode: str) -> int:
        file = io.BytesIO()
        torch.save(self._copy(training=mode == "train").state_dict(), file)
        return file.tell()

    def _copy(self, training: bool) -> torch.nn.Module:
        model = copy_model(self.model)
        model.train(training)  # Many models override it, and return None.
        return model
