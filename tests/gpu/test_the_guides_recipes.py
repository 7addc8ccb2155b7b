"""The code of docs/guide/gpu.md, run as it is printed."""

import contextlib
import copy
import re

import pytest
import torch
from support import ESCNN, ROOT, Plain, relative_gap

PAGE = (ROOT / "docs" / "guide" / "gpu.md").read_text(encoding="utf-8")
PREPARATION, *RECIPES = re.findall(r"^```py\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def names_in_the_guide(model, data, device, parts):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.1)
    return {
        "torch": torch,
        "model": model,
        "device": device,
        "parts": parts,
        "optimiser": optimiser,
        "criterion": torch.nn.functional.mse_loss,
        "loader": list(zip(*(tensor.split(4) for tensor in data), strict=True)),  # Slices of it.
    }


def train_eagerly(model, optimiser, criterion, loader, parts, **others):
    for x, y in loader:
        optimiser.zero_grad()
        for inputs, targets in zip(x.chunk(parts), y.chunk(parts), strict=True):
            (criterion(model(inputs), targets) / parts).backward()
        optimiser.step()


def without_effect(capture, model, optimiser):
    """The recorder runs what it captures, and a card does not."""

    @contextlib.contextmanager
    def capturing(*arguments, **options):
        tensors = [*model.parameters(), *(s["momentum_buffer"] for s in optimiser.state.values())]
        before = copy.deepcopy(tensors)
        with capture(*arguments, **options):
            yield
        for tensor, values in zip(tensors, before, strict=True):
            tensor.data.copy_(values)

    return capturing


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("recipe", RECIPES, ids=["whole step", "only the model"])
def test_a_recipe_trains_as_an_eager_model_does(device, graphs, recipe, parts):
    def build():
        torch.manual_seed(0)
        first, stock, last = ESCNN.layer(), ESCNN.layer(basis="harmonic"), ESCNN.layer()
        first.bias.requires_grad_(False)
        model = Plain(ESCNN.nn.SequentialModule(first, stock, last))
        return copy.deepcopy(model).to(device)  # Stock layers share their basis.

    model, eager = build(), build()
    model.layer[1].eval()
    start = torch.nn.utils.parameters_to_vector(eager.parameters()).detach()
    data = torch.randn(2, 16, 11, 5, 5, device=device)
    untouched = data.clone()
    train_eagerly(**names_in_the_guide(eager, data, device, parts))

    names = names_in_the_guide(model, data, device, parts)
    with pytest.MonkeyPatch.context() as patch:
        if device.type == "cpu":
            patch.setattr(
                torch.cuda, "graph", without_effect(torch.cuda.graph, model, names["optimiser"])
            )
        exec(PREPARATION + recipe, names)
    moved = [torch.nn.utils.parameters_to_vector(m.parameters()) - start for m in (model, eager)]
    assert relative_gap(*moved) < 1e-4 and torch.equal(data, untouched)
