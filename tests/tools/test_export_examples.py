"""`export` with examples."""

import collections
import copy
import dataclasses
import itertools
import pickle
import re
import types

import pytest
import torch
import torch.nn.functional as F
from steps import Steps
from support import ESCNN, images, run
from torch.testing import assert_close

from filtra_escnn import export


def operators(module):
    return [name for name in re.findall(r"torch\.([\w.]+)\(", module.code) if name != "_assert"]


def scrambled(model):
    for key, value in model.state_dict().items():
        if key.endswith(("weight", "bias", "running_mean", "running_var")):
            value.uniform_(0.2, 0.8)
    return model.eval()


@pytest.mark.parametrize("algorithm", ["auto", "fourier"])
def test_a_layer_and_its_norm_become_one_convolution(host, algorithm):
    fields = host.regular(host.space("C4"), 2)
    conv = host.nn.R2Conv(fields, fields, 3, basis="filtra", algorithm=algorithm)
    layers = conv, host.nn.PointwiseDropout(fields), host.nn.InnerBatchNorm(fields)
    model = scrambled(host.nn.SequentialModule(*layers)).train()
    plain = export(model, images(model))
    assert model.training and not plain.training and conv.algorithm == algorithm
    assert operators(plain) == ["conv2d"]
    x = torch.randn(1, fields.size, 5, 9)
    assert_close(plain(x), run(model.eval(), x))


@pytest.mark.parametrize(
    "layer, norm, shape",
    [
        (torch.nn.ConvTranspose2d(4, 6, 3, 2, groups=2), torch.nn.BatchNorm2d(6), (2, 4, 3, 3)),
        (torch.nn.Conv2d(4, 6, 3, 1, "same", groups=2), torch.nn.BatchNorm2d(6), (2, 4, 3, 3)),
        (torch.nn.Linear(4, 6, False), torch.nn.BatchNorm1d(6, affine=False), (2, 4)),
    ],
    ids=["transposed", "same", "linear"],
)
def test_folding_into_each_kind_of_layer(layer, norm, shape):
    model, x = scrambled(torch.nn.Sequential(layer, norm)), torch.randn(shape)
    plain = export(model, x)
    assert len(operators(plain)) == 1
    assert_close(plain(x), model(x))


def test_a_norm_for_any_field_is_folded_too():
    layer = ESCNN.layer()
    model = scrambled(ESCNN.nn.SequentialModule(layer, ESCNN.nn.IIDBatchNorm2d(layer.out_type)))
    x = images(model)
    plain = export(model, x)
    assert operators(plain) == ["conv2d"]
    assert_close(plain(x), run(model, x))


def test_what_cannot_be_folded_stays_right():
    """The example is zero, so that the check against the model sees nothing."""

    def forward(m, x):
        y = m.conv(x)
        return (
            m.norm(y) + y,
            m.conv(x) * m.conv.weight[0, 0, 0],
            m.batch(m.conv(x)),
            m.row(m.linear(x[0])),
        )

    parts = {
        "conv": torch.nn.Conv2d(3, 3, 3, padding=1, bias=False),
        "norm": torch.nn.BatchNorm2d(3),
        "batch": torch.nn.BatchNorm2d(3, track_running_stats=False),
        "linear": torch.nn.Linear(3, 3, bias=False),
        "row": torch.nn.BatchNorm1d(3),
    }
    model, x = scrambled(Steps(forward, **parts)), torch.randn(2, 3, 3, 3)
    assert_close(export(model, 0 * x)(x), model(x))


def test_nested_inputs_and_outputs(host):
    Pair = collections.namedtuple("Pair", "first second")

    @dataclasses.dataclass
    class Result:
        maps: Pair
        note: object

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = host.layer()

        def forward(self, views, gain, flip):
            first, second = map(self.layer, (views["left"], views["more"][0]))
            self.last = second.tensor
            return Result(Pair(first, [(-gain if flip else gain) * second.tensor]), None)

    model = Model()
    layer, wrap = model.layer, lambda x: host.nn.GeometricTensor(x, model.layer.in_type)
    example = {"left": wrap(images(layer)), "more": [wrap(images(layer))]}
    plain = export(model, example, torch.tensor(2.0), True)
    assert len(list(plain.parameters())) == 2  # One filter and one bias, for both calls.

    x, y = images(layer, 4, 3), images(layer, 5, 3)
    result = plain({"left": x, "more": [y]}, gain=torch.tensor(3.0), flip=True)
    assert_close(result, {"maps": (run(layer, x), [-3 * run(layer, y)]), "note": None})
    assert (type(result), type(result["maps"]), type(result["maps"][1])) == (dict, tuple, list)
    with pytest.raises(AssertionError, match="flip is not True"):
        plain({"left": x, "more": [y]}, torch.tensor(3.0), False)


@pytest.mark.parametrize(
    "forward, taken",
    [
        (lambda x: x.view(x.shape[0], -1), lambda b, n: True),
        (lambda x: F.pad(x, (0, 1)) if x.shape[3] % 2 else x, lambda b, n: n % 2 == 0),
        (lambda x: x if int(x.shape[3] / 2.5) == 2 else -x, lambda b, n: n > 4),
        (lambda x: x if round(x.shape[3] / 5) == 1 else -x, lambda b, n: n == 6),
        (lambda x: x + torch.ones(6, 6), lambda b, n: n == 6),
        (lambda x: sum(x[..., i] for i in range(x.shape[3])), lambda b, n: n == 6),
        (lambda x: x if x.shape[0] > 1 else -x, None),
        (lambda x: torch.stack([row * 2 for row in x]), None),
    ],
    ids=[
        "free",
        "branch on a size",
        "float",
        "round",
        "fixed size",
        "loop",
        "branch on the batch",
        "fixed batch",
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
def test_any_other_input_gets_the_models_output_or_an_error(forward, taken, batch):
    plain = export(Steps(lambda m, x: forward(x)), torch.randn(batch, 2, 6, 6))
    plain = pickle.loads(pickle.dumps(plain))
    for b, n in itertools.product((1, 2, 3), (2, 4, 5, 6)):
        x = torch.randn(b, 2, n, n)
        try:
            y = plain(x)
        except AssertionError as error:
            assert "export the model with an example like this input" in str(error)
            assert not (taken(b, n) if taken else b == batch)
        else:
            assert_close(y, forward(x))


def test_len_does_not_fix_the_batch():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x.view(len(x), len("ab"), -1)

    assert export(Model(), torch.ones(2, 4))(torch.ones(5, 6)).shape == (5, 2, 3)
    assert "len" not in globals()


HELPERS = """
def wrapped(x, fields):
    assert isinstance(type(x), type) and type(x.shape[0]) is int
    return fields(x) if type(x) in (torch.Tensor, torch.nn.Parameter) else x
"""


@pytest.mark.parametrize("place", ["forward", "method", "another file"])
def test_a_model_sees_the_types_that_it_sees_in_a_real_call(place):
    helpers = types.ModuleType("helpers")
    helpers.torch = torch
    exec(HELPERS, vars(helpers))
    layer = ESCNN.layer()
    if place == "forward":
        model = Steps(lambda m, x: m.layer(m.layer.in_type(x) if type(x) is torch.Tensor else x))
    elif place == "method":
        base = type("Base", (Steps,), {"wrapped": staticmethod(helpers.wrapped)})
        model = base(lambda m, x: m.layer(m.wrapped(x, m.layer.in_type)))
    else:
        model = Steps(lambda m, x: m.layer(helpers.wrapped(x, m.layer.in_type)))
    model.layer, x = layer, images(layer, 5, 3)
    assert_close(export(model, images(layer))(x), run(layer, x))
    assert "type" not in globals() | vars(helpers)


def test_a_layer_in_space_behind_a_test_of_the_type():
    scalars = ESCNN.scalars(ESCNN.gspaces.rot2dOnR3(4))
    layer, x = ESCNN.nn.R3Conv(scalars, scalars, 3), torch.randn(2, 1, 4, 4, 4)
    model = Steps(lambda m, x: m.layer(scalars(x) if type(x) is torch.Tensor else x), layer=layer)
    assert_close(export(model, x)(x), run(layer, x))

    model.steps = lambda m, x: m.layer(scalars(x) if x.__class__ is torch.Tensor else x)
    with pytest.raises(TypeError, match=r"layer \(R3Conv\).*follow it: \w+Error.*"):
        export(model, x)


def test_in_inference_mode():
    model = scrambled(torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3)))
    x = torch.randn(2, 2, 3, 3)
    with torch.inference_mode():
        plain = export(model, x)
        assert operators(plain) == ["conv2d"]
        assert_close(plain(x), model(x))


def test_operators_in_place_act_afresh_in_each_call():
    def forward(m, x):
        total = torch.zeros(4)
        total[:2] += x.sum(0)
        scale = torch.ones(2)
        y = x * scale
        scale *= 3
        return total, y * scale, x.relu_()

    model, example = Steps(forward), -torch.ones(3, 2)
    plain = export(model, example)
    assert (example == -1).all()
    for x in torch.randn(2, 3, 2):
        assert_close(plain(x.clone()), model(x))


def test_a_block_under_autocast_is_kept():
    def forward(m, x):
        with torch.autocast("cpu"):
            return m.linear(x)

    model, x = Steps(forward, linear=torch.nn.Linear(3, 3)), torch.randn(4, 3)
    assert_close(export(model, torch.randn(2, 3))(x), model(x))


def test_random_draws_stay_random():
    state = torch.get_rng_state()
    plain = export(Steps(lambda m, x: x + torch.randn(3)), torch.zeros(2, 3))
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(plain(torch.zeros(2, 3)), plain(torch.zeros(2, 3)))


def test_the_result_is_handled_like_any_module():
    def forward(m, x):
        with torch.no_grad():
            ramp = torch.arange(x.shape[3], device=x.device, dtype=x.dtype) / 3
        y = run(m.layer, x).contiguous() + ramp
        return y.view(y.shape[0], -1)

    model = Steps(forward, layer=ESCNN.layer())
    plain, x = export(model, images(model.layer)), images(model.layer, 5, 3)
    expected = model(x)
    assert_close(plain.train().eval()(x.to(memory_format=torch.channels_last)), expected)
    assert_close(torch.compile(plain, fullgraph=True, backend="aot_eager")(x), expected)
    assert_close(torch.jit.script(plain)(x), expected)
    assert_close(copy.deepcopy(plain).half()(x.half()), expected.half(), atol=0.02, rtol=0.01)
    assert copy.deepcopy(plain).to("meta")(x.to("meta")).shape == expected.shape
    for tensor in plain.state_dict().values():
        tensor.zero_()
    assert torch.equal(model(x), expected)


def counting(m, x):
    m.calls += 1
    return x * m.calls


def test_refusals_name_their_cause():
    x = torch.ones(2, 3)
    branch = Steps(lambda m, x: x if x.sum() > 0 else -x)
    with pytest.raises(TypeError, match=r"model\.1 \(Steps\) cannot be exported"):
        export(torch.nn.Sequential(torch.nn.ReLU(), branch), x)

    counter = Steps(counting)
    counter.calls = 0
    with pytest.raises(TypeError, match="output would differ from the model's"):
        export(counter, x)
    del counter.calls
    counter.register_buffer("calls", torch.zeros(()))
    with pytest.raises(TypeError, match=r"model\.calls changes in each call"):
        export(counter, x)

    stream = Steps(lambda m, x: (x - m.previous, setattr(m, "previous", x))[0])
    stream.previous = x
    with pytest.raises(TypeError, match=r"model\.previous changes in each call"):
        export(stream, x)

    with pytest.raises(TypeError, match=r"model\.weight has no values yet"):
        export(torch.nn.LazyLinear(2), x)
    late = Steps(lambda m, x: m.add_module("late", torch.nn.Linear(3, 3)) or m.late(x))
    with pytest.raises(TypeError, match=r"model\.late\.weight is made in the first call"):
        export(late, x)
    with pytest.raises(TypeError, match="model returns a set"):
        export(Steps(lambda m, x: {x}), x)
    with pytest.raises(TypeError, match=r"examples\[0\] is a ndarray"):
        export(branch, x.numpy())
    with pytest.raises(ValueError, match=r"shape \(2, 3, 5, 5\).*11 channels"):
        export(ESCNN.layer(), torch.ones(2, 3, 5, 5))
    with pytest.raises(AttributeError, match="lyaer"):
        export(Steps(lambda m, x: m.lyaer(x)), x)
