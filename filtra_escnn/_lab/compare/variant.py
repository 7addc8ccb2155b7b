"""What `compare` measures of one built model."""

import io
from collections.abc import Callable

import torch

from ..._checks import pair
from ..._tools.copying import copy_model
from ..._tools.equivariance import EquivarianceReport
from ..._tools.equivariance.measurement import Measurement
from .. import steps
from ..building import named_layers
from ..timing import peak_bytes
from .arguments import SAMPLES, Arguments, Calling
from .breakdown import seconds_by_kind
from .results import Errors
from .whole_error import whole_error


class Variant:
    """A model whose layers all have one algorithm, and its inputs."""

    def __init__(self, model: torch.nn.Module, x: Arguments, algorithm: str) -> None:
        self.model, self.x, self.layers = model, x, named_layers(model)
        for layer in self.layers.values():
            layer.algorithm = algorithm
        self.call = Calling(model, x).on_examples()
        # With no learning rate, the step costs the same and the weights stay as they were.
        self.optimiser = torch.optim.Adam(model.parameters(), lr=0.0)

    def training_step(self) -> None:
        steps.training_step(self.call, self.optimiser)

    def inference(self) -> tuple[torch.nn.Module, Callable[[], object]]:
        """A copy in eval mode, and its call."""
        model = self._copy(training=False)
        return model, torch.no_grad()(Calling(model, self.x).on_examples())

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

    def model_error(self, invariant: bool, notes: list[str]) -> Errors | None:
        try:
            return _errors(whole_error(self.model, self.x, invariant))
        except Exception as error:  # The model runs, so the other figures are still worth having.
            cause = str(error)
        if cause.startswith("out_type"):
            cause = (
                "no layer shows the type of its output; give the model an out_type attribute, or "
                "pass --invariant if it returns invariants"
            )
        notes.append(f"The errors are the layers', as the model's cannot be known: {cause}")
        return None

    def layer_error(self, name: str, shape: torch.Size) -> Errors:
        layer = self.layers[name]
        least = layer.dilation * (layer.kernel_size - 1) + 3
        # A small input on which the stride falls as it does on the real one.
        height, width = (
            min(side, least + (side - least) % (2 * stride))
            for side, stride in zip(shape[2:], pair(layer.stride), strict=True)
        )
        return _errors(Measurement(layer, size=(height, width), samples=SAMPLES).report)


def _errors(report: EquivarianceReport) -> Errors:
    elements = [element._asdict() for element in report.elements]
    return {"on_grid": report.on_grid, "off_grid": report.off_grid, "elements": elements}
