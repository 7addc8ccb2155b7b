"""Importing the package, in each order and with each host absent."""

import pytest
import torch
from support import ESCNN, images, python, run

BUILD = """
space = gspaces.{}(4)
fields = nn.FieldType(space, [space.regular_repr, space.trivial_repr])
"""
MAKERS = {"escnn": "rot2dOnR2", "e2cnn": "Rot2dOnR2"}


@pytest.mark.slow
def test_a_stock_layer_is_unchanged_bit_for_bit(host):
    """One process builds a layer before the import, and two more after it."""
    script = f"""
import torch
from {host.name} import gspaces, nn
from {host.name}.nn import R2Conv
{BUILD.format(MAKERS[host.name])}
def observe(**options):
    torch.manual_seed(0)
    layer = R2Conv(fields, fields, 5, 2, sigma=0.7, **options)
    x = nn.GeometricTensor(torch.randn(2, 5, 9, 9), fields)
    seen = []
    for mode in None, True, False:
        if mode is not None:
            layer.train(mode)
        seen += [layer(x).tensor.tolist(), repr(layer), sorted(vars(layer))]
        seen.append({{key: value.tolist() for key, value in layer.state_dict().items()}})
        seen.append([hasattr(layer, name) for name in ("filter", "reset_parameters", "basis")])
    return seen

before = observe()
import filtra_escnn
assert observe() == before and observe(basis="harmonic") == before
print(type(R2Conv(fields, fields, 3, basis="filtra").basisexpansion).__name__)
"""
    assert python("-c", script) == "FiltraBasisExpansion\n"


@pytest.mark.slow
def test_one_host_is_enough_and_the_import_is_light(host):
    (other,) = MAKERS.keys() - {host.name}
    script = f"""
import sys
sys.modules[{other!r}] = None
import filtra_escnn
assert not {{"rich", "typer", "matplotlib", "mlxtend", {host.name!r}}} & sys.modules.keys()
from {host.name} import gspaces, nn
{BUILD.format(MAKERS[host.name])}
print(nn.R2Conv(fields, fields, 3, basis="filtra").basis)
try:
    print(filtra_escnn.R2Conv.__name__)
except ImportError as error:
    print(error)
import filtra_escnn._lab.cli
assert not {{"imagecodecs", "msgspec", "netpbmfile", "tifffile"}} & sys.modules.keys()
"""
    basis, own_class = python("-c", script, fresh=True).splitlines()
    assert basis == "filtra"
    assert own_class == "R2Conv" if host is ESCNN else "requirements.txt" in own_class


def test_with_no_host_the_error_gives_the_install_line():
    script = """
import sys
sys.modules["escnn"] = sys.modules["e2cnn"] = None
from filtra_escnn._lab.cli import main
sys.argv[1:] = ["compare"]
try:
    main()
except SystemExit as error:
    print(error)
"""
    assert "pip install -r requirements.txt" in python("-c", script)


@pytest.mark.parametrize("training", [True, False])
def test_a_stock_layer_still_compiles(host, training):
    torch.compiler.reset()
    fields = host.regular(host.space("C4"), 2)
    layer = host.nn.R2Conv(fields, fields, 3).train(training)
    x = images(layer)
    with torch.no_grad():
        compiled = torch.compile(lambda x: run(layer, x), backend="eager", fullgraph=not training)
        torch.testing.assert_close(compiled(x), run(layer, x))


def test_a_harmonic_layer_with_a_dtype_leaves_the_others_alone(host):
    first = host.layer(basis="harmonic")
    assert host.layer(basis="harmonic", dtype=torch.float64).weights.dtype == torch.float64
    assert run(first, images(first)).dtype == torch.float32
