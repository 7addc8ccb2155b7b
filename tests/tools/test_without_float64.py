"""The tools on a device that has no float64, as Apple's MPS has none."""

import pytest
import torch
from support import ESCNN, images, on_a_point, run, with_random_bias
from torch.func import debug_unwrap
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import filtra_escnn
from filtra_escnn._lab.figures import first_filters


class WithoutFloat64(TorchFunctionMode):
    """The given tensors are on such a device. So is all that is made from them, until `.cpu()`."""

    def __init__(self, *tensors):
        super().__init__()
        self.storages = {}
        self.put(tensors)

    def put(self, tensors):
        for tensor in tensors:
            if tensor.dtype == torch.float64:
                raise TypeError("this device has no float64")
            self.storages[tensor.untyped_storage().data_ptr()] = tensor

    def holds(self, tensor):
        return tensor.untyped_storage().data_ptr() in self.storages

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if not any(map(self.holds, real_tensors((arguments, keywords)))):
            return result
        if function is torch.Tensor.cpu:
            return result.clone()
        self.put(real_tensors(result))
        return result


def real_tensors(nested):
    found = [
        debug_unwrap(x)
        for x in tree_leaves(nested)
        if type(x) in (torch.Tensor, torch.nn.Parameter)
    ]
    return [x for x in found if not x.is_meta and x.numel()]


def device_of(model, *tensors):
    return WithoutFloat64(*model.parameters(), *model.buffers(), *tensors)


@pytest.mark.parametrize(
    "cast",
    [
        lambda x: (2 * x).double().cpu(),
        lambda x: x.to("cpu", torch.float64),
        lambda x: x.to(torch.ones(2).double()),
        lambda x: torch.ones(2).double().copy_(x),
    ],
)
def test_the_imitation_refuses_what_the_device_does(cast):
    x = torch.ones(2)
    with WithoutFloat64(x):
        assert x.cpu().double().sum() == 2
        with pytest.raises(TypeError, match="no float64"):
            cast(x)


@pytest.mark.parametrize("old,new", [("harmonic", "filtra-full"), ("filtra-full", "harmonic")])
@pytest.mark.filterwarnings("ignore:.*cannot hold")
def test_convert(old, new, monkeypatch):
    layer = ESCNN.layer(basis=old, recompute=True)
    expected, residuals = filtra_escnn.convert(layer, new)
    device, to = device_of(layer), torch.nn.Module.to

    def moved(module, *arguments, **keywords):
        device.put([*module.parameters(), *module.buffers()])
        return to(module, *arguments, **keywords)

    monkeypatch.setattr(torch.nn.Module, "to", moved)
    with device:
        converted, same = filtra_escnn.convert(layer, new)
    assert same == pytest.approx(residuals, abs=1e-6) and device.holds(converted.weights)
    assert_close(converted.state_dict(), expected.state_dict())


def test_base_filters():
    space = ESCNN.space("C4")
    layer = ESCNN.nn.R2Conv(ESCNN.scalars(space), ESCNN.regular(space, 2), 3, basis="filtra")
    filters = torch.randn(2, 1, 3, 3)
    with device_of(layer, filters):
        assert filtra_escnn.set_base_filters(layer, filters) < 1e-6
        assert first_filters(layer)
    assert_close(filtra_escnn.base_filters(layer), filters)


def test_a_stock_linears_checkpoint():
    fields = on_a_point(ESCNN.space("C4").fibergroup)
    stock = with_random_bias(ESCNN.nn.Linear(fields, fields, recompute=True))
    ours = ESCNN.nn.Linear(fields, fields, basis="filtra")
    with device_of(ours, *stock.state_dict().values()):
        filtra_escnn.load_as_saved(ours, stock.state_dict())
    assert_close(ours.expand_parameters(), stock.expand_parameters())


@pytest.mark.parametrize("examples", [0, 1])
def test_export(examples):
    fields = ESCNN.regular(ESCNN.space("C4"), 2)
    conv = ESCNN.nn.R2Conv(fields, fields, 3, basis="filtra")
    norms = ESCNN.nn.InnerBatchNorm(fields), ESCNN.nn.IIDBatchNorm2d(fields)
    model, x = ESCNN.nn.SequentialModule(conv, *norms), images(conv)
    run(model, x)
    with device_of(model, x) as device:
        plain = filtra_escnn.export(model, *[x] * examples)
    if examples:  # Both norms are folded, and the result is back on the device.
        assert list(map(device.holds, plain.parameters())) == [True, True]
    assert_close(plain(x), run(model.eval(), x))
