"""A user's own network, as `filtra train --model` builds and calls it."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from ..._hosts.geometric import tensor_of
from ..._tools.calling import Caller, typical_tensor
from .. import building
from ..contenders import use_contender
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
    are_named: bool  # The user asked for these bases, so none may be left out.

    def __call__(self, run: Run) -> Rows:
        model = building.built(self.build, run.contender)
        rows = Rows(model, run.task, self.data.classes).to(self.device)
        shape = [2, self.data.channels, *self.data.size]
        try:
            # A first call may build layers, which the optimiser has to know of.
            with use_contender(run.contender), torch.no_grad():
                rows.eval()(torch.randn(shape, device=self.device))
        except Exception as error:
            in_type = building.input_type(model)
            takes = shape[1] if in_type is None else in_type.size
            advice = "--size sets their size"
            raise RuntimeError(
                f"--model fails on images of shape {shape} ({type(error).__name__}: {error}); "
                + (advice if takes == shape[1] else f"its first layer takes {takes} channels")
            ) from error
        if not building.named_layers(model):
            raise RuntimeError(building.NO_CONVOLUTION)
        return rows

    def prepared(self, runs: list[Run], notes: list[str]) -> list[Run]:
        by_name = {run.contender: run for run in runs}
        names = building.usable(lambda n: self(by_name[n]).model, [*by_name], self.are_named, notes)
        return [by_name[name] for name in names]


def digest(model: torch.nn.Module, package: str, folder: Path) -> str:
    """Of the user's code and the model's structure, so that an edited model is trained anew."""
    hashed = hashlib.sha256()
    for name, module in sorted(sys.modules.copy().items()):
        file = Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else Path()
        top = name.partition(".")[0]
        if file.suffix == ".py" and (top == package or _is_local(top, file, folder)):
            hashed.update(file.read_bytes())
    for name, part in model.named_modules():
        settings = part.extra_repr() if type(part).__module__.startswith("torch.") else ""
        shapes = [list(parameter.shape) for parameter in part.parameters(recurse=False)]
        hashed.update(f"{name} {type(part).__name__} {settings} {shapes}".encode())
    return hashed.hexdigest()[:12]


def _is_local(package: str, file: Path, folder: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    is_ours = package in ("filtra_escnn", "__main__", "__mp_main__", *sys.stdlib_module_names)
    return file.is_relative_to(folder) and not (is_installed or is_ours) and file.is_file()
