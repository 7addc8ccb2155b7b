import onnxruntime
import pytest
import torch
from support import ESCNN, images, run
from torch.testing import assert_close

import filtra_escnn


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
    assert all(type(module).__module__.startswith("torch.nn") for module in plain.modules())
    x = images(model, 9)
    expected = run(model.eval(), x)
    assert_close(plain(x), expected)
    for tensor in plain.state_dict().values():
        tensor.zero_()
    assert torch.equal(run(model, x), expected)


def test_the_result_scripts_exports_and_runs_in_onnxruntime():
    model = every_module(ESCNN, "filtra").eval()
    plain, x = filtra_escnn.export(model), images(model, 9)
    expected = run(model, x)
    assert_close(torch.jit.script(plain)(x), expected)
    assert_close(torch.export.export(plain, (x,)).module()(x), expected)
    graph = torch.onnx.export(plain, (x,), input_names=["x"], verbose=False).model_proto
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), expected)


def test_float64_stays_exact(host):
    fields = host.regular(host.space("C4"), 2)
    conv = host.nn.R2Conv(fields, fields, 3, basis="filtra")
    model = host.nn.SequentialModule(conv, host.nn.InnerBatchNorm(fields)).double()
    x = images(model, dtype=torch.float64)
    run(model, x)
    assert_close(filtra_escnn.export(model)(x), run(model.eval(), x), rtol=0, atol=1e-13)


def test_a_module_with_no_plain_form_is_named(host):
    class Doubled(host.nn.R2Conv):
        def forward(self, x):
            return super().forward(x) * 2

    fields = host.mixed()
    with pytest.raises(TypeError, match=r"model\.1, a NormNonLinearity.*torch.jit.trace"):
        filtra_escnn.export(
            host.nn.SequentialModule(host.layer(), host.nn.NormNonLinearity(fields))
        )
    for model in Doubled(fields, fields, 3, basis="filtra"), torch.nn.ModuleList([host.layer()]):
        with pytest.raises(TypeError, match="forward of its own"):
            filtra_escnn.export(model)
