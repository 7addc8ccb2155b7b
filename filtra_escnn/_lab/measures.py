"""What `compare` measures of one built model."""

import io
from collections.abc import Callable
from typing import Any

import torch

from .._checks import pair
from .._hosts.forward import which_algorithm
from .._hosts.host import convolutions, host_of
from .._tools.calling import Caller
from .._tools.copying import copy_model
from .._tools.equivariance import EquivarianceReport, equivariance_error
from .._torch import pytree
from .timing import peak_bytes

SAMPLES = 8


class Subject:
    """A model on its device, with an input and the shape that each convolution receives."""

    def __init__(self, model: torch.nn.Module, x: torch.Tensor) -> None:
        self.model, self.x = model.to(x.device), x
        self.layers = {name or "layer": layer for name, layer, _ in convolutions(model)}
        if not self.layers:
            raise ValueError("the model has no R2Conv or R2ConvTransposed, so no basis to compare")
        self.x = x.to(next(iter(self.layers.values())).weights.dtype)
        self.declares_input = host_of(getattr(model, "in_type", None)) is not None
        self.in_type = (model if self.declares_input else next(iter(self.layers.values()))).in_type
        self.call = Caller(model, self.in_type)

        self.inputs: dict[str, torch.Tensor] = {}
        hooks = [
            layer.register_forward_pre_hook(self._recorder(name))
            for name, layer in self.layers.items()
        ]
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

    def _recorder(self, name: str) -> Callable:
        def record(layer: Any, arguments: tuple) -> None:
            self.inputs.setdefault(name, arguments[0].tensor.clone())

        return record

    def use(self, algorithm: str) -> None:
        for layer in self.layers.values():
            layer.algorithm = algorithm

    def training_step(self, algorithm: str) -> None:
        self.use(algorithm)
        _loss(self.call(self.x)).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()

    def inference(self, algorithm: str) -> Callable[[], Any]:
        self.use(algorithm)
        call = Caller(copy_model(self.model).eval(), self.in_type)
        return torch.no_grad()(lambda: call(self.x))

    def expansion(self, name: str) -> None:
        """One layer's filter, forward and backward."""
        layer = self.layers[name]
        kernel = layer.expand_parameters()[0]
        if kernel.requires_grad:
            torch.autograd.grad(kernel, layer.weights, kernel.detach())

    def expansions(self) -> None:
        for name in self.layers:
            self.expansion(name)

    def layer_step(self, name: str, algorithm: str) -> None:
        """One layer alone, forward and backward."""
        layer = self.layers[name]
        layer.algorithm = algorithm
        x = self.inputs[name].detach().requires_grad_()
        host: Any = host_of(layer)
        y = layer(host.nn.GeometricTensor(x, layer.in_type)).tensor
        torch.autograd.grad(y, [x, *(p for p in layer.parameters() if p.requires_grad)], y.detach())

    def choice(self, name: str) -> dict[str, str]:
        self.use("auto")
        return which_algorithm(self.layers[name], self.inputs[name])._asdict()

    def peak_memory(self, algorithm: str) -> int:
        """Parameters, buffers and Adam's state, and the most that a training step adds."""
        state = [t for entry in self.optimiser.state.values() for t in entry.values()]
        held = {id(t): t.nbytes for t in (*self.model.parameters(), *self.model.buffers(), *state)}
        return sum(held.values()) + peak_bytes(lambda: self.training_step(algorithm), self.x.device)

    def checkpoint_bytes(self, training: bool) -> int:
        file = io.BytesIO()
        torch.save(copy_model(self.model).train(training).state_dict(), file)
        return file.tell()

    def model_error(self, invariant: bool) -> EquivarianceReport:
        if not self.declares_input and not invariant:
            raise TypeError("the model has no in_type")
        if self.in_type.size != self.x.shape[1]:
            raise TypeError("its in_type does not fit the input")
        size = self.x.shape[2], self.x.shape[3]
        out_type = "invariant" if invariant else None
        return equivariance_error(self.model, self.in_type, out_type, size=size, samples=SAMPLES)

    def layer_error(self, name: str) -> EquivarianceReport:
        layer = self.layers[name]
        least = layer.dilation * (layer.kernel_size - 1) + 3
        # A small input on which the stride falls as it does on the real one.
        height, width = (
            min(side, least + (side - least) % (2 * stride))
            for side, stride in zip(self.inputs[name].shape[2:], pair(layer.stride), strict=True)
        )
        return equivariance_error(layer, size=(height, width), samples=SAMPLES)


def _loss(output: Any) -> torch.Tensor:
    tensors = [leaf.tensor if host_of(leaf) else leaf for leaf in pytree.tree_leaves(output)]
    terms = [t.square().mean() for t in tensors if isinstance(t, torch.Tensor) and t.requires_grad]
    if not terms:
        raise ValueError("the model returns no tensor with a gradient, so it cannot be trained")
    return torch.stack(terms).sum()
