"""`export` with no examples, and what holds with or without them."""

import module_cases
import onnxruntime
import pytest
import torch
from steps import Steps
from support import ESCNN, HOSTS, images, run
from torch.nn.utils import parametrizations, prune, spectral_norm, weight_norm
from torch.testing import assert_close

import filtra_escnn

either_way = pytest.mark.parametrize("examples", [0, 1], ids=["alone", "with an example"])


TWINS = """Conv2d BatchNorm2d ELU ConvTranspose2d Sequential MaxPool2d GraphModule GraphModule
    Upsample Upsample GraphModule Dropout Identity GraphModule Tanh AvgPool2d GraphModule"""


def every_module(host, basis):
    nn, space = host.nn, host.space("C8")
    image, wide = host.scalars(space), host.regular(space, 2)
    mixed = wide + image + wide
    narrow = wide.restrict(4)
    split = nn.DisentangleModule(narrow)
    last = split.out_type
    with filtra_escnn.use_basis(basis):
        twice = nn.R2Conv(wide, wide, 3, padding=1, padding_mode="reflect")
        model = nn.SequentialModule(
            nn.R2Conv(image, mixed, 5, padding=2),
            nn.InnerBatchNorm(mixed),
            nn.ELU(mixed),
            nn.R2ConvTransposed(mixed, wide, 5, stride=2, output_padding=1),
            nn.SequentialModule(twice, nn.ReLU(wide), twice),
            nn.PointwiseMaxPool(wide, 3, 2, ceil_mode=True),
            nn.PointwiseMaxPoolAntialiased(wide, 2, 1),
            nn.PointwiseAvgPoolAntialiased(wide, 0.6, 1),
            nn.R2Upsampling(wide, 2),
            nn.R2Upsampling(wide, size=(11, 12)),
            nn.FieldDropout(wide),
            nn.PointwiseDropout(wide),
            nn.RestrictionModule(wide, 4),
            split,
            nn.PointwiseNonLinearity(last, "p_tanh"),
            nn.PointwiseAvgPool(last, 2),
            nn.GroupPooling(last),
        )
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    run(model, images(model, 9))  # Moves the running statistics.
    return model


@pytest.mark.parametrize("basis", ["filtra", "harmonic"])
def test_export_gives_torch_modules_with_equal_outputs(host, basis):
    model = every_module(host, basis)
    plain = filtra_escnn.export(model)
    assert model.training and not plain.training
    assert all(type(module).__module__.startswith("torch.") for module in plain.modules())
    assert [type(step).__name__ for step in plain] == TWINS.split()
    for x in images(model, 10, batch=1), images(model, 9):
        expected = run(model.eval(), x)
        assert_close(plain(x), expected)
    for tensor in plain.state_dict().values():
        tensor.zero_()
    assert torch.equal(run(model, x), expected)


@pytest.mark.slow
def test_the_result_scripts_exports_and_runs_in_onnxruntime():
    model = every_module(ESCNN, "filtra").eval()
    plain, x = filtra_escnn.export(model), images(model, 9)
    expected = run(model, x)
    assert_close(torch.jit.script(plain)(x), expected)
    assert_close(torch.export.export(plain, (x,)).module()(x), expected)
    graph = torch.onnx.export(
        plain, (x,), input_names=["x"], dynamo=True, verbose=False
    ).model_proto
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), expected)


@pytest.mark.parametrize("name", ["PointwiseAvgPoolAntialiased", "PointwiseMaxPoolAntialiased"])
def test_a_pool_with_no_twin_takes_any_size_and_passes_gradients_on(host, name):
    fields = host.regular(host.space("C4"), 1)
    conv = host.nn.R2Conv(fields, fields, 1, basis="filtra")
    pool = getattr(host.nn, name)(fields, 2, 2)
    model = host.nn.SequentialModule(conv, pool, host.nn.GroupPooling(fields))
    plain = filtra_escnn.export(model).train()
    for shape in (1, 4, 2, 3), (3, 4, 7, 8), (2, 4, 40, 5):
        x = torch.randn(shape)
        assert_close(plain(x), run(model, x))
    plain(x).sum().backward()
    assert plain[0].weight.grad.any()


def test_float64_stays_exact(host):
    fields = host.regular(host.space("C4"), 2)
    conv = host.nn.R2Conv(fields, fields, 3, basis="filtra")
    model = host.nn.SequentialModule(conv, host.nn.InnerBatchNorm(fields)).double()
    x = images(model, dtype=torch.float64)
    run(model, x)
    assert_close(filtra_escnn.export(model)(x), run(model.eval(), x), rtol=0, atol=1e-13)


QUICK = "InnerBatchNorm", "IIDBatchNorm2d", "PointwiseMaxPool", "GroupPooling", "NormNonLinearity"


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in module_cases.CASES],
)
def test_every_other_module_exports_and_scripts(name):
    # The two hosts share these modules' forward passes, so each takes half of the cases.
    host = list(HOSTS.values())[len(name) % 2]
    host = host if module_cases.exists(host, name) else ESCNN
    module = module_cases.build(host, name, "interleaved")
    plain = torch.jit.script(filtra_escnn.export(module))
    for x in module_cases.batch(module), images(module, 8, batch=1), images(module, 1):
        if x.shape[2] == 1 and "MaxPool" in name:
            continue
        assert_close(plain(x), run(module.eval(), x))


def test_modules_with_other_inputs_and_outputs(host):
    nn, fields = host.nn, host.mixed()
    x = torch.randn(2, fields.size, 7, 7)
    mask = nn.MaskModule(fields, 7)
    assert_close(filtra_escnn.export(mask)(x), run(mask, x))

    branches = nn.BranchingModule(fields, ["a", "b", "b", "a"])
    expected = {key: y.tensor for key, y in branches(nn.GeometricTensor(x, fields)).items()}
    assert_close(filtra_escnn.export(branches)(x), expected)

    gates = host.scalars(fields.gspace, len(fields))
    gated, g = nn.GatedNonLinearity2((gates, fields)), torch.randn(2, gates.size, 7, 7)
    expected = gated(nn.GeometricTensor(g, gates), nn.GeometricTensor(x, fields)).tensor
    assert_close(filtra_escnn.export(gated)(g, x), expected)


@either_way
def test_layers_that_are_not_planar(examples):
    nn, space = ESCNN.nn, ESCNN.gspaces.rot2dOnR3(4)
    fields = ESCNN.regular(space, 1)
    solid = nn.SequentialModule(
        nn.R3Conv(ESCNN.scalars(space), fields, 3, padding=1, padding_mode="circular"),
        nn.IIDBatchNorm3d(fields),
        nn.InnerBatchNorm(fields),
        nn.PointwiseMaxPool3D(fields, 2, ceil_mode=True),
        nn.GroupPooling(fields),
    )
    flat = ESCNN.regular(ESCNN.gspaces.no_base_space(space.fibergroup), 2)
    mlp = nn.SequentialModule(nn.Linear(flat, flat), nn.IIDBatchNorm1d(flat), nn.ReLU(flat))
    for model, x in (solid, torch.randn(2, 1, 5, 5, 5)), (mlp, torch.randn(3, 8)):
        run(model, x)
        assert_close(filtra_escnn.export(model.eval(), *[x] * examples)(x), run(model, x))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("basis, examples", [("filtra", 0), ("filtra", 1), ("harmonic", 0)])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: spectral_norm(layer, "weights"),
        lambda layer: weight_norm(layer, "weights"),
        lambda layer: prune.l1_unstructured(layer, "weights", 0.5),
        lambda layer: parametrizations.spectral_norm(layer, "weights"),
    ],
    ids=["spectral_norm", "weight_norm", "pruning", "parametrisation"],
)
def test_weights_that_are_worked_out_are_the_models(basis, examples, change):
    fields = ESCNN.regular(ESCNN.space("C4"), 2)
    layer, trained = (change(ESCNN.nn.R2Conv(fields, fields, 3, basis=basis)) for _ in range(2))
    x = images(layer)
    run(layer, x).sum().backward()
    layer.load_state_dict(trained.state_dict())
    plain = filtra_escnn.export(layer, *[x] * examples)
    assert_close(plain(x), run(layer.eval(), x))
    if basis == "filtra":  # A stock layer's own filter is stale in eval mode.
        assert_close(plain(x), run(trained.eval(), x))
        assert examples or type(plain) is torch.nn.Conv2d


@either_way
def test_a_stock_layer_gives_what_the_model_gives_even_if_that_is_stale(host, examples):
    layer = host.layer(basis="harmonic").eval()
    layer.weights.data *= 2
    x = images(layer)
    assert_close(filtra_escnn.export(layer, *[x] * examples)(x), run(layer, x))


def doubled(y):
    return y + y


ALTERATIONS = {
    "hook": lambda m: m[0].register_forward_hook(lambda layer, x, y: doubled(y)),
    "pre-hook": lambda m: m[0].register_forward_pre_hook(lambda layer, x: doubled(*x)),
    "hook on the whole": lambda m: m.register_forward_hook(lambda layer, x, y: doubled(y)),
    "hook inside a layer": lambda m: next(m[1].children()).register_forward_hook(
        lambda norm, x, y: doubled(y)
    ),
    "hook that few inputs show": lambda m: m[0].register_forward_hook(
        lambda layer, x, y: layer.out_type(y.tensor.clamp(max=50))
    ),
    "forward of an instance": lambda m: setattr(
        m[0], "forward", lambda x, forward=m[0].forward: doubled(forward(x))
    ),
}


@either_way
@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
@pytest.mark.slow
def test_hooks_and_replaced_forwards_are_kept(alter, examples):
    fields = ESCNN.regular(ESCNN.space("C4"), 1)
    conv = ESCNN.nn.R2Conv(fields, fields, 3, basis="filtra")
    model = ESCNN.nn.SequentialModule(conv, ESCNN.nn.InnerBatchNorm(fields)).eval()
    x = 100 * images(model)
    before = run(model, x)
    alter(model)
    plain = filtra_escnn.export(model, *[images(model)] * examples)
    assert_close(plain(x), run(model, x), atol=1e-3, rtol=1e-5)
    assert not torch.allclose(plain(x), before, atol=1)


def test_a_subclass_with_a_forward_or_an_export_of_its_own(host):
    class Doubled(host.nn.R2Conv):
        def forward(self, x):
            return doubled(super().forward(x))

    class Written(host.nn.ReLU):
        def export(self):
            return torch.nn.Threshold(0, 0)

    class Wrong(host.nn.ReLU):
        def export(self):
            return torch.nn.Identity()

    fields = host.regular(host.space("C4"), 1)
    layers = Doubled(fields, fields, 3, basis="filtra"), Wrong(fields), Written(fields)
    model = host.nn.SequentialModule(*layers)
    plain, x = filtra_escnn.export(model), images(model)
    assert_close(plain(x), run(model, x))
    assert_close(plain[1](x), x.relu())
    assert type(plain[2]) is torch.nn.Threshold


@either_way
def test_a_train_method_that_returns_nothing(examples):
    class Forgetful(ESCNN.nn.SequentialModule):
        def train(self, mode=True):
            super().train(mode)

    model = Forgetful(ESCNN.layer())
    x = images(model)
    assert_close(filtra_escnn.export(model, *[x] * examples)(x), run(model, x))


def test_a_model_whose_input_is_unknown_asks_for_examples(host):
    layer = host.layer()
    unwrap = Steps(lambda m, y: y.tensor)
    by_rows = Steps(lambda m, x: sum(m.layer(x).tensor.unbind(2)), layer=layer)
    by_rows.in_type = layer.in_type
    for model, name in [
        (by_rows, r"model \(Steps\)"),
        (torch.nn.Sequential(Steps(lambda m, x: m.layer(x), layer=layer)), r"model\.0 \(Steps\)"),
        (torch.nn.Sequential(layer, unwrap), r"model \(Sequential\)"),
    ]:
        with pytest.raises(TypeError, match=rf"{name}.*export\(model, x\)"):
            filtra_escnn.export(model)
    layer.register_forward_hook(lambda layer, x, y: y.tesnor)
    with pytest.raises(AttributeError, match="tesnor"):
        filtra_escnn.export(layer)
    with pytest.raises(TypeError, match="model is a function"):
        filtra_escnn.export(doubled)


def test_a_pool_that_keeps_its_geometry_in_a_child(monkeypatch):
    """As the pools of the fork escnn-atompaint do."""
    cls, fields = ESCNN.nn.PointwiseAvgPool, ESCNN.regular(ESCNN.space("C4"), 1)
    monkeypatch.setattr(cls, "forward", lambda self, x: fields(self.pool(x.tensor)))
    monkeypatch.setattr(cls, "export", lambda self: self.pool, raising=False)
    module = cls(fields, 2)
    del module.kernel_size, module.stride
    module.pool = torch.nn.AvgPool2d(3)
    assert repr(filtra_escnn.export(module)) == repr(module.pool)
