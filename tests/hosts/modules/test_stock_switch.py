"""`FILTRA_HOST_MODULES=stock`. It is read on import, so each value needs a process."""

import pytest
from support import python

SCRIPT = """
import copy, inspect, io
import e2cnn.nn, escnn.nn, pytest, torch

def attributes():
    classes = [c for nn in (escnn.nn, e2cnn.nn) for c in vars(nn).values() if inspect.isclass(c)]
    return {(cls, name): value for cls in classes for name, value in vars(cls).items()}

before = attributes()
import filtra_escnn
from filtra_escnn._torch import pytree
from support import HOSTS, images, run

changed = {key for key, value in attributes().items() if value is not before.get(key)}
others = {(cls.__name__, name) for cls, name in changed if "Conv" not in cls.__name__}
assert {pair for pair in others if pair[0] not in ("Linear", "R2Diffop")} == {
    ("FieldType", "__reduce_ex__")
}, others

for host in HOSTS.values():
    nn, mixed = host.nn, host.mixed("C4")
    fields = host.regular(mixed.gspace, 4)
    assert nn.GeometricTensor not in pytree.SUPPORTED_NODES

    def build():
        return nn.SequentialModule(
            nn.R2Conv(mixed, fields, 3), nn.InnerBatchNorm(fields), nn.ReLU(fields),
            nn.R2Conv(fields, fields, 3), nn.GroupPooling(fields),
        )

    with filtra_escnn.use_basis("filtra-smooth", algorithm="auto"):
        model = build()
    x = images(model, 9)
    run(model, x).square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    filtra_escnn.assert_equivariant(model, size=9)
    expected = run(model.eval(), x)

    torch.save(model, file := io.BytesIO())
    file.seek(0)
    torch.testing.assert_close(run(torch.load(file, weights_only=False), x), expected)
    body = nn.SequentialModule(*list(model.children())[:-1])
    torch.testing.assert_close(filtra_escnn.export(body)(x), run(body, x))
    for arguments in (model,), (body, x):
        with pytest.raises(TypeError, match="FILTRA_HOST_MODULES=stock.*unset it"):
            filtra_escnn.export(*arguments)

    harmonic = build().eval()
    for basis, options in ("filtra-full", {}), ("harmonic", {"algorithm": "auto"}):
        converted, _ = filtra_escnn.convert(harmonic, basis, **options)
        torch.testing.assert_close(run(converted, x), run(harmonic, x), rtol=1e-4, atol=1e-4)
    assert filtra_escnn.equivariance_error(harmonic, size=9).on_grid < 1e-4
print("done")
"""


@pytest.mark.slow
def test_only_the_layers_are_patched_and_the_tools_work_or_say_why_not():
    assert python("-c", SCRIPT, FILTRA_HOST_MODULES="stock") == "done\n"


@pytest.mark.slow
def test_another_value_is_refused_on_import():
    script = "try:\n import filtra_escnn\nexcept ValueError as error:\n print(error)"
    message = python("-c", script, FILTRA_HOST_MODULES="off")
    assert message == "FILTRA_HOST_MODULES='off' is unknown; use one of 'patched', 'stock'\n"
