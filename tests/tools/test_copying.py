import functools
import types
import weakref

import pytest
import torch
from support import ESCNN, Plain, images, run
from torch.nn.utils import parametrize, prune, spectral_norm

import filtra_escnn
from filtra_escnn._tools.copying import copy_model


class Holder(torch.nn.Module):
    def __init__(self, capture):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3, bias=False)
        self.f = lambda x: x
        capture(self)

    def forward(self, x):
        return self.f(x)


def stored(make):
    return lambda model: setattr(model, "f", make(model))


def nested(model):
    def inner(x):
        return model.layer(x)

    return lambda x: inner(x)


def through_a_global(model):
    return eval("lambda x: [net.layer(row) for row in [x]][0]", {"net": model})


def through_an_outsider(model):
    trainer = types.SimpleNamespace(models={"main": [model]})
    trainer.itself = trainer
    return lambda x: trainer.itself.models["main"][0].layer(x)


def through_a_list(model):
    model.seen = seen = []
    model.layer.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    return lambda x: (model.layer(x), model.seen.pop())[1]


CAPTURES = {
    "lambda": stored(lambda m: lambda x: m.layer(x)),
    "default": stored(lambda m: lambda x, layer=m.layer: layer(x)),
    "keyword default": stored(lambda m: lambda x, *, weight=m.layer.weight: x @ weight.T),
    "nested": stored(nested),
    "global": stored(through_a_global),
    "outsider": stored(through_an_outsider),
    "list": stored(through_a_list),
    "partial": stored(lambda m: functools.partial(lambda scale, x: scale * m.layer(x), 1)),
    "builtin method": stored(lambda m: m.layer.weight.matmul),
    "weak reference": stored(lambda m: lambda x, layer=weakref.ref(m.layer): layer()(x)),  # noqa: B008
    "decorated": stored(lambda m: torch.enable_grad()(m.layer.forward)),
    "instance forward": lambda m: setattr(
        m, "forward", types.MethodType(lambda self, x: m.layer(x), m)
    ),
    "hook": lambda m: m.register_forward_hook(lambda module, inputs, output: m.layer(output)),
    "pre-hook": lambda m: m.register_forward_pre_hook(lambda module, inputs: m.layer(*inputs)),
}


@pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)
def test_the_copy_runs_its_own_layers_and_the_original_keeps_its_own(capture):
    model, x = Holder(capture), torch.randn(3)
    before = model(x)
    copied = copy_model(model)
    copied.layer.weight.data *= 2
    torch.testing.assert_close(copied(x), 2 * before)
    copied(x).sum().backward()
    assert model.layer.weight.grad is None and copied.layer.weight.grad is not None
    assert torch.equal(model(x), before)


def recursive(model):
    def f(x, depth=1):
        return f(x, depth - 1) if depth else model.layer(x)

    return f


@pytest.mark.parametrize(
    "make",
    [
        recursive,
        lambda m: functools.lru_cache(lambda x: m.layer(x)),
        lambda m: lambda x, alias=m.layer.weight.detach(): alias @ x,  # noqa: B008
    ],
    ids=["recursive", "cached", "shared memory"],
)
def test_what_cannot_be_followed_is_refused_by_name(make):
    with pytest.raises(TypeError, match=r"model\.0\.f holds a"):
        copy_model(torch.nn.Sequential(Holder(stored(make))))


def test_a_class_that_goes_round_self_is_refused():
    layer = torch.nn.Linear(3, 3)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return layer(x)

    with pytest.raises(TypeError, match=r"model\.forward holds a Linear"):
        copy_model(Model())


def test_the_copy_sees_what_its_hook_adds_to_a_list():
    model, x = Holder(stored(lambda m: m.layer)), torch.randn(3)
    model.seen = seen = []
    model.layer.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    copied = copy_model(model)
    assert copied(x) is copied.seen[-1]


def test_a_function_that_holds_nothing_of_the_model_is_shared():
    calls = []
    model = Holder(stored(lambda m: lambda x: calls.append(x)))
    assert copy_model(model).f is model.f


@pytest.mark.parametrize("basis", ["filtra", "harmonic"])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: spectral_norm(layer, "weights"),
        lambda layer: prune.l1_unstructured(layer, "weights", 0.5),
        lambda layer: parametrize.register_parametrization(layer, "weights", torch.nn.Tanh()),
    ],
    ids=["spectral_norm", "pruning", "parametrisation"],
)
def test_tensors_with_a_graph_are_copied(host, basis, change):
    layer = change(host.layer(basis=basis))
    x = images(layer)
    run(layer, x).sum().backward()
    layer.eval()
    assert torch.equal(run(copy_model(layer), x), run(layer, x))


def test_a_layer_in_three_dimensions_is_copied():
    space = ESCNN.gspaces.rot2dOnR3(4)
    layer = ESCNN.nn.R3Conv(ESCNN.scalars(space), ESCNN.regular(space, 1), 3).eval()
    x = torch.randn(1, 1, 4, 4, 4)
    copied = copy_model(layer)
    assert copied.weights is not layer.weights and torch.equal(run(copied, x), run(layer, x))


def test_lazy_modules_are_copied():
    model = torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.LazyBatchNorm1d())
    assert copy_model(model)(torch.randn(4, 3)).shape == (4, 2)
    assert all(layer.has_uninitialized_params() for layer in model)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_model_with_a_scripted_part():
    layer = ESCNN.layer()
    model = torch.nn.Sequential(
        Plain(layer), torch.jit.script(torch.nn.Conv2d(layer.out_type.size, 2, 1))
    )
    converted, x = filtra_escnn.convert(model, "filtra-full")[0], images(layer)
    torch.testing.assert_close(converted(x), model(x))
    assert converted[1].weight.data_ptr() != model[1].weight.data_ptr()
