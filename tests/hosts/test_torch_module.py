"""A layer behaves as a torch module should, where a stock one does not."""

import copy
import io
import pickle

import pytest
import torch
from support import ESCNN, Plain, images, python, relative_gap, run
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import filtra_escnn


@pytest.fixture(params=["mixed", "transposed", "wide"])
def build(request, host):
    """Builds a layer with a random bias. The wide one runs the Fourier kernel where it can."""

    def build():
        if request.param == "mixed":
            return host.layer()
        if request.param == "transposed":
            layer = host.nn.R2ConvTransposed(host.mixed("C8"), host.mixed("C8"), 3, basis="filtra")
        else:
            fields = host.regular(host.space("D4"), 32)
            layer = host.nn.R2Conv(fields, fields, 3, padding=1, basis="filtra")
        torch.nn.init.normal_(layer.bias)
        return layer

    return build


def close(actual, expected):
    assert actual.dtype == expected.dtype
    assert relative_gap(actual, expected) < 1e-5


CHANGES = {
    "load": lambda layer, other: layer.load_state_dict(other.state_dict()),
    "assign": lambda layer, other: layer.load_state_dict(other.state_dict(), assign=True),
    "data": lambda layer, other: layer.weights.data.mul_(0.5),
    "bias": lambda layer, other: layer.bias.data.add_(1),
    "no bias": lambda layer, other: setattr(layer, "bias", None),
    "numpy": lambda layer, other: layer.weights.detach().numpy().fill(0.01),
    "step": lambda layer, other: torch.optim.SGD(layer.parameters(), lr=0.1).step(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_eval_follows_the_current_weights(build, change):
    layer = build().eval()
    x = images(layer)
    run(layer, x).square().mean().backward()
    with torch.no_grad():
        before = run(layer, x)
        CHANGES[change](layer, build())
        after = run(layer, x)
    assert relative_gap(after, before) > 1e-4
    close(after, layer.export()(x))


def test_eval_allows_deepcopy_and_two_backward_passes(build):
    layer = build().eval()
    x = images(layer)
    run(layer, x).sum().backward()
    once = layer.weights.grad.clone()
    run(layer, x).sum().backward()
    assert_close(layer.weights.grad, 2 * once)
    assert torch.equal(run(copy.deepcopy(layer), x), run(layer, x))


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_eval_inside_a_context_leaves_no_trace(build, context):
    layer = build()
    x = images(layer)
    expected = torch.autograd.grad(run(layer, x).square().sum(), layer.weights)
    with context(), torch.no_grad():
        run(layer.eval(), x)
    with torch.no_grad():
        close(run(layer, x), layer.export()(x))
    assert_close(torch.autograd.grad(run(layer, x).square().sum(), layer.weights), expected)


def test_layers_do_not_share_their_dtype_or_device(build):
    first, second = build(), build()
    x = images(first)
    before = run(second, x)
    assert run(first.double(), x.double()).dtype == torch.float64
    assert first.half().filter.dtype == torch.float16
    assert first.to("meta").filter.is_meta
    assert torch.equal(run(second, x), before)
    assert build().filter.dtype == torch.float32


def test_double_is_exact_even_after_half(host):
    layer = host.layer("C8").half().double()
    assert filtra_escnn.equivariance_error(layer).on_grid < 1e-12
    fresh = host.layer("C8", dtype=torch.float64)
    fresh.load_state_dict(layer.state_dict())
    assert torch.equal(fresh.filter, layer.filter)


@pytest.mark.parametrize("assign", [False, True])
def test_building_on_the_meta_device(build, assign):
    saved = build()
    with torch.device("meta"):
        layer = build()
    assert layer.weights.is_meta
    if not assign:
        layer.to_empty(device="cpu")
    layer.load_state_dict(saved.state_dict(), assign=assign)
    x = images(saved)
    assert torch.equal(run(layer, x), run(saved, x))


def test_pickle_in_this_process(build):
    layer = build().eval()
    x = images(layer)
    with torch.no_grad():
        expected = run(layer, x)
        data = pickle.dumps(layer)
        assert torch.equal(run(pickle.loads(data), x), expected)
    assert len(data) < 4 * layer.weights.numel() + 20_000


@pytest.mark.slow
def test_torch_save_of_a_model_opens_in_another_process(host, tmp_path):
    nn, space = host.nn, host.space("D8")
    start = nn.FieldType(space, [space.quotient_repr((0, 2)), space.irrep(1, 1)])
    wide = host.regular(space, 2)
    narrow = wide.restrict((0, 4))
    with filtra_escnn.use_basis("filtra"):
        model = nn.SequentialModule(
            nn.R2Conv(start, wide, 3),
            nn.InnerBatchNorm(wide),
            nn.ReLU(wide),
            nn.RestrictionModule(wide, (0, 4)),
            nn.R2Conv(narrow, narrow, 3),
            nn.GroupPooling(narrow),
        ).eval()
    x = images(model)
    torch.save((model, x, run(model, x).detach()), tmp_path / "model.pt")
    script = f"""
import torch
model, x, y = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
from support import HOSTS
host = HOSTS[{host.name!r}]
space = host.space("D8")
start = host.nn.FieldType(space, [space.quotient_repr((0, 2)), space.irrep(1, 1)])
assert hash(start) == hash(model.in_type)
torch.testing.assert_close(model(host.nn.GeometricTensor(x, start)).tensor, y)
"""
    python("-c", script, PYTHONHASHSEED="7")


def test_types_of_every_planar_group_pickle(host):
    spaces = [host.space(name, 0.3) for name in ("C1", "C5", "D1", "D6")]
    spaces += [host.rotations(-1, maximum_frequency=3), host.dihedral(-1, maximum_frequency=3)]
    for space in spaces:
        fields = host.nn.FieldType(space, list(space.representations.values()))
        for twin in pickle.loads(pickle.dumps(fields)), copy.deepcopy(fields):
            assert twin == fields and twin.gspace.name == space.name


def test_map_location_moves_the_constants():
    file = io.BytesIO()
    torch.save(ESCNN.layer(), file)
    file.seek(0)
    assert torch.load(file, map_location="meta", weights_only=False).filter.is_meta


def test_weight_averaging(build):
    layer = build()
    start = layer.filter.detach()
    averaged = torch.optim.swa_utils.AveragedModel(layer, use_buffers=True)
    averaged.update_parameters(layer)
    layer.weights.data.mul_(3)
    averaged.update_parameters(layer)
    close(averaged.module.filter, 2 * start)


def test_deleting_the_filter_as_models_do(host):
    layer = host.layer().eval()
    del layer.filter, layer.expanded_bias
    assert layer.filter.shape == (11, 11, 3, 3)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.slow
def test_compile_has_no_graph_break(host, build, training):
    torch.compiler.reset()
    layer = build().train(training)
    # An equal type, not the same object.
    x = host.nn.GeometricTensor(
        images(layer), layer.in_type.index_select(range(len(layer.in_type)))
    )
    with torch.set_grad_enabled(training):
        output = torch.compile(layer, fullgraph=True, backend="aot_eager")(x).tensor
    close(output, layer(x).tensor)
    if training:
        gradients = [
            torch.autograd.grad(y.sum(), layer.weights)[0] for y in (output, layer(x).tensor)
        ]
        close(*gradients)


def test_torch_export_and_tracing(build):
    model = Plain(build()).eval()
    x = images(model.layer)
    with torch.no_grad():
        expected = model(x)
        program = torch.export.export(model, (x,))
        traced = torch.jit.trace(model, x)
        close(program.module()(x), expected)
        assert "filtra" not in "".join(
            str(n.target) for n in program.graph.nodes if n.op == "call_function"
        )
        model.layer.weights.mul_(2)
        close(traced(x), model(x))


def test_torch_func(build):
    model = Plain(build())
    x = images(model.layer, batch=3)
    parameters = {name: p.detach() for name, p in model.named_parameters()}

    def loss(parameters, sample):
        return torch.func.functional_call(model, parameters, sample[None]).square().sum()

    per_sample = torch.vmap(torch.func.grad(loss), (None, 0))(parameters, x)["layer.weights"]
    for sample, gradient in zip(x, per_sample, strict=True):
        close(
            gradient,
            torch.autograd.grad(model(sample[None]).square().sum(), model.layer.weights)[0],
        )
    tangent = torch.func.jvp(model, (x,), (x,))[1]
    close(tangent, model(x) - model(0 * x))
    doubled = {name: p.double() for name, p in parameters.items()}
    assert loss(doubled, x[0].double()).item() == pytest.approx(loss(parameters, x[0]).item(), 1e-4)


def test_a_gradient_penalty(build):
    layer = build()
    x = images(layer)

    def penalty_gradient(layer, x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(run(layer, x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.weights)[0]

    close(
        penalty_gradient(layer, x),
        penalty_gradient(copy.deepcopy(layer).double(), x.double()).float(),
    )


def test_bfloat16_autocast(build):
    layer = build()
    x = images(layer)
    with torch.autocast("cpu", torch.bfloat16):
        output = run(layer, x)
        assert layer.filter.dtype == torch.float32
    output.float().sum().backward()
    assert output.dtype == torch.bfloat16 and layer.weights.grad.dtype == torch.float32
    assert relative_gap(output.float(), run(layer, x)) < 1e-2


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(build, reentrant):
    model = Plain(build())
    x = images(model.layer, requires_grad=True)
    checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
    (expected,) = torch.autograd.grad(model(x).square().sum(), model.layer.weights)
    close(model.layer.weights.grad, expected)
