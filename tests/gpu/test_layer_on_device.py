"""The layer on a device, against the same layer in float64 on the CPU."""

import copy
import io

import pytest
import torch
from support import ESCNN, FILTRA_BASES, Plain, images, relative_gap, run

import filtra_escnn

# name → (autocast dtype, TF32, the largest relative error)
PRECISIONS = {
    "float32": (None, False, 1e-5),
    "tf32": (None, True, 3e-3),
    "float16": (torch.float16, False, 3e-3),
    "bfloat16": (torch.bfloat16, False, 2e-2),
}


def network(host, basis="filtra", group="C8", **options):
    """Every kind of block, a wide layer and a transposed one, with no nonlinearity."""
    mixed = host.mixed(group)
    wide = host.regular(mixed.gspace, 8)
    with filtra_escnn.use_basis(basis):
        model = host.nn.SequentialModule(
            host.nn.R2Conv(mixed, mixed, 5, padding=2, padding_mode="reflect", **options),
            host.nn.R2Conv(mixed, wide, 3, padding=1, **options),
            host.nn.R2Conv(wide, wide, 3, padding=1, stride=2, **options),
            host.nn.R2ConvTransposed(wide, mixed, 3, padding=1, stride=2, **options),
        )
    for layer in model.children():
        torch.nn.init.normal_(layer.bias)
    return model


def output_and_gradients(model, x, autocast=None):
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        y = run(model, x)
    assert y.dtype == (autocast or x.dtype)
    gradients = torch.autograd.grad(y, [x, *model.parameters()], y.detach())
    return [t.detach().to("cpu", torch.float64) for t in (y, *gradients)]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("group,basis", list(zip(["C8", "D8", "C8"], FILTRA_BASES, strict=True)))
def test_outputs_and_gradients(device, host, group, basis, precision, monkeypatch):
    autocast, tf32, tolerance = PRECISIONS[precision]
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
    model = network(host, basis, group, device=device)
    x = images(model, 9)
    expected = output_and_gradients(copy.deepcopy(model).to("cpu", torch.float64), x.double())
    actual = output_and_gradients(model, x.to(device), autocast)
    assert all(gap < tolerance for gap in map(relative_gap, actual, expected))


@pytest.mark.parametrize("basis", ["harmonic", "filtra-smooth"])
def test_a_continuous_group(device, host, basis):
    space = host.dihedral(-1, maximum_frequency=4)  # The product of two irreps of frequency 2.
    fields = host.nn.FieldType(space, [space.trivial_repr, space.irrep(1, 1), space.irrep(1, 2)])
    layer = host.nn.R2Conv(fields, fields, 5, basis=basis, algorithm="auto")
    x = images(layer, 9)
    expected = output_and_gradients(copy.deepcopy(layer).double(), x.double())
    actual = output_and_gradients(layer.to(device), x.to(device))
    assert all(gap < 1e-5 for gap in map(relative_gap, actual, expected))


def test_ten_exact_layers_pass_while_tf32_is_allowed(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    fields = ESCNN.regular(ESCNN.space("D4"), 8)
    layers = (ESCNN.nn.R2Conv(fields, fields, 3, padding=1, basis="filtra") for _ in range(10))
    filtra_escnn.assert_equivariant(ESCNN.nn.SequentialModule(*layers).to(device), size=9)
    assert torch.backends.cudnn.allow_tf32


def test_data_parallel(cuda):
    model = Plain(network(ESCNN, device=cuda))
    x = images(model.layer, 9, batch=4, device=cuda)
    parallel = torch.nn.DataParallel(model, [0, torch.cuda.device_count() - 1])
    for _ in range(2):  # The second call finds the replicas' tables in place.
        assert relative_gap(parallel(x), model(x)) < 1e-5


def test_exact_on_the_grid(device, host):
    model = network(host, group="D8", device=device, dtype=torch.float64)
    assert filtra_escnn.equivariance_error(model, size=9, samples=2).on_grid < 1e-12


def test_two_devices_in_one_process_and_a_checkpoint_between_them(device, host):
    here, there = network(host), network(host).to(device)
    x = images(here, 9)
    for source, target in (there, here), (network(host), there):
        file = io.BytesIO()
        torch.save(source.state_dict(), file)
        file.seek(0)
        target.load_state_dict(torch.load(file, weights_only=True))
        outputs = [run(m, x.to(next(m.parameters()).device)).cpu() for m in (source, target)]
        assert relative_gap(*outputs) < 1e-5


def test_convert_and_export_stay_on_the_device(device):
    model = ESCNN.layer("D4", "harmonic", device=device)
    converted, _ = filtra_escnn.convert(model, "filtra-full")
    x = images(model, device=device)
    assert relative_gap(filtra_escnn.export(converted)(x), run(model, x)) < 1e-5


@pytest.mark.slow
def test_compile(device):
    torch.compiler.reset()
    model = network(ESCNN, device=device)
    x = images(model, 9, device=device)
    expected = output_and_gradients(model, x)
    for layer in model[1], model[2]:
        layer.compile(fullgraph=True)
    assert all(gap < 1e-5 for gap in map(relative_gap, output_and_gradients(model, x), expected))


def training_step(model, optimiser, x):
    optimiser.zero_grad(set_to_none=False)
    run(model, x).square().mean().backward()
    optimiser.step()


def test_no_synchronisation(cuda, never_waiting, host):
    model = network(host, device=cuda)
    optimiser, x = torch.optim.SGD(model.parameters(), lr=1e-3), images(model, 9, device=cuda)
    training_step(model, optimiser, x)
    with never_waiting():
        training_step(model, optimiser, x)
        with torch.no_grad():
            run(model.eval(), x)


def test_a_captured_training_step_matches_eager(cuda):
    eager = network(ESCNN, device=cuda)
    captured, x = copy.deepcopy(eager), images(eager, 9, device=cuda)
    first, second = (torch.optim.SGD(m.parameters(), lr=1e-2) for m in (eager, captured))
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        training_step(captured, second, x)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        training_step(captured, second, x)
    for _ in range(3):
        graph.replay()
    for _ in range(4):
        training_step(eager, first, x)
    assert relative_gap(run(captured, x), run(eager, x)) < 1e-4
