"""A user's own network, as `filtra train --model` builds and calls it."""

from dataclasses import dataclass

import torch

from ..._hosts.geometric import tensor_of
from ..._tools.calling import Caller, typical_tensor
from ..._tools.precision import full_precision
from .. import building
from ..contenders import use_contender
from ..users_code import seed_all
from .behaviour import Behaviour, behaviour
from .data import Data
from .run import Run


class Rows(torch.nn.Module):
    """The model, from plain images to a row of numbers for each."""

    def __init__(self, model: torch.nn.Module, task: str, classes: int) -> None:
        super().__init__()
        self.model, self.task, self.classes = model, task, classes
        self.call = Caller(model, building.input_type(model))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        output = self.call(images.to(typical_tensor(self.model).dtype))
        tensor = tensor_of(output)
        if tensor is not None and len(images) == 1 and tensor.dim() == 1:  # It was squeezed.
            tensor = tensor[None]
        if tensor is None or not self._fits(tensor, len(images)):
            found = type(output).__name__ if tensor is None else f"shape {list(tensor.shape)}"
            width = f"{self.classes} or more" if self.task == "classification" else 2
            raise ValueError(
                f"the model returns {found} for {len(images)} images; return [images, {width}]"
            )
        return tensor.flatten(1).float()

    def _fits(self, tensor: torch.Tensor, count: int) -> bool:
        if tensor.dim() < 2 or len(tensor) != count or tensor[0].numel() != tensor.shape[1]:
            return False
        return (
            tensor.shape[1] == 2 if self.task == "orientation" else tensor.shape[1] >= self.classes
        )


@dataclass(frozen=True)
class OwnModel:
    build: building.Builder
    data: Data
    device: torch.device
    behaviours: dict[str, Behaviour]  # `tried` adds each basis's.

    def tried(self, run: Run) -> torch.nn.Module:
        """Called as in training, so that its faults show early, and any change to it too."""
        seed_all(0)
        with full_precision():
            return self(run, is_trial=True).model

    def __call__(self, run: Run, is_trial: bool = False) -> Rows:
        model = building.built(self.build, run.contender)
        rows = Rows(model, run.task, self.data.classes).to(self.device)
        shape = [2, self.data.channels, *self.data.size]
        try:
            # A first call may build layers, which the optimiser has to know of.
            with use_contender(run.contender), torch.no_grad():
                for is_training in (False, True) if is_trial else (False,):
                    rows.train(is_training)(torch.randn(shape).to(self.device))
            if is_trial and building.named_layers(model):
                # Batch normalisation would turn any two vectors into the same two.
                shape[0] = max(2, min(4, run.batch_size))
                self.behaviours[run.contender] = behaviour(rows, torch.randn(shape).to(self.device))
        except Exception as error:
            hint = building.input_hint(model, [shape]) or "; --size sets their size"
            raise RuntimeError(
                f"--model fails on images of shape {shape} ({type(error).__name__}: {error}){hint}"
            ) from error
        if not building.named_layers(model):
            raise RuntimeError(building.NO_CONVOLUTION)
        return rows
