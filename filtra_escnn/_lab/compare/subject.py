"""What `compare` measures of one built model."""

import io
from collections.abc import Callable

import torch

from ..._checks import pair
from ..._hosts.host import convolutions, host_of
from ..._tools.calling import Caller
from ..._tools.copying import copy_model
from ..._tools.equivariance import EquivarianceReport, equivariance_error
from .. import steps
from ..timing import peak_bytes
from .results import Errors

SAMPLES = 8


class Subject:
    """A model on its device, with an input and the shape that each convolution receives."""

    def __init__(self, model: torch.nn.Module, x: torch.Tensor, builds: list[float]) -> None:
        self.model, self.build_seconds = model.to(x.device), builds
        self.layers = {name or "layer": layer for name, layer, _ in convolutions(model)}
        if not self.layers:
            raise ValueError("the model has no R2Conv or R2ConvTransposed, so no basis to compare")
        self.x = x.to(next(iter(self.layers.values())).weights.dtype)
        self.declares_input = host_of(getattr(model, "in_type", None)) is not None
        self.in_type = (model if self.declares_input else next(iter(self.layers.values()))).in_type
        self.call = Caller(model, self.in_type)

        self.inputs: dict[str, torch.Tensor] = {}
        hooks = [c.register_forward_pre_hook(self._record) for c in self.layers.values()]
        try:
            with torch.no_grad():
                model.eval()
                self.call(self.x)
        except Exception as error:
            raise ValueError(
                f"the model fails on an input of shape {tuple(x.shape)} "
                f"({type(error).__name__}: {error}); its first layer takes {self.in_type.size} "
                "channels"
            ) from error
        for hook in hooks:
            hook.remove()
        model.train()
        # With no learning rate, the step costs the same and the weights stay as they were.
        self.optimiser = torch.optim.Adam(model.parameters(), lr=0.0)

    def _record(self, layer: torch.nn.Module, arguments: tuple) -> None:
        name = next(name for name in self.layers if self.layers[name] is layer)
        self.inputs.setdefault(name, arguments[0].tensor.clone())

    def use(self, algorithm: str) -> None:
        for layer in self.layers.values():
            layer.algorithm = algorithm

    def training_step(self, algorithm: str) -> None:
        self.use(algorithm)
        steps.training_step(lambda: self.call(self.x), self.optimiser)

    def inference(self, algorithm: str) -> Callable[[], object]:
        self.use(algorithm)
        call = Caller(copy_model(self.model).eval(), self.in_type)
        return torch.no_grad()(lambda: call(self.x))

    def layer_step(self, name: str, algorithm: str) -> Callable[[], None]:
        layer = copy_model(self.layers[name])
        layer.algorithm = algorithm
        return steps.layer_step(layer, self.inputs[name], backward=True)

    def peak_memory(self, algorithm: str) -> int:
        """Parameters, buffers and Adam's state, and the most that a training step adds."""
        state = [t for entry in self.optimiser.state.values() for t in entry.values()]
        held = {id(t): t.nbytes for t in (*self.model.parameters(), *self.model.buffers(), *state)}
        return sum(held.values()) + peak_bytes(lambda: self.training_step(algorithm), self.x.device)

    def checkpoint_bytes(self, mode: str) -> int:
        file = io.BytesIO()
        torch.save(copy_model(self.model).train(mode == "train").state_dict(), file)
        return file.tell()

    def model_error(self, invariant: bool) -> Errors | None:
        if not (self.declares_input or invariant) or self.in_type.size != self.x.shape[1]:
            return None
        size, out = (self.x.shape[2], self.x.shape[3]), "invariant" if invariant else None
        try:
            report = equivariance_error(self.model, self.in_type, out, size=size, samples=SAMPLES)
        except (TypeError, ValueError):
            return None
        return _errors(report)

    def layer_error(self, name: str) -> Errors:
        layer = self.layers[name]
        least = layer.dilation * (layer.kernel_size - 1) + 3
        # A small input on which the stride falls as it does on the real one.
        height, width = (
            min(side, least + (side - least) % (2 * stride))
            for side, stride in zip(self.inputs[name].shape[2:], pair(layer.stride), strict=True)
        )
        return _errors(equivariance_error(layer, size=(height, width), samples=SAMPLES))


def _errors(report: EquivarianceReport) -> Errors:
    elements = [element._asdict() for element in report.elements]
    return {"on_grid": report.on_grid, "off_grid": report.off_grid, "elements": elements}
