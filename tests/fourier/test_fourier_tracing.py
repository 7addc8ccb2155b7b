"""The operators under opcheck, torch.compile and tracing."""

import pytest
import torch
from fourier_reference import Case, why_dense
from torch._dynamo.testing import CompileCounterWithBackend

FORMATS = torch.contiguous_format, torch.channels_last


class Automatic(torch.nn.Module):
    """Uses the kernel as a layer would. It returns the input where a layer would run dense."""

    def __init__(self, case):
        super().__init__()
        self.case = case

    def forward(self, x, rows, bias):
        plan, stride, padding = self.case.plan, self.case.stride, self.case.padding
        if why_dense(x, plan, stride, padding):
            return x + 0
        return self.case.fourier(x, rows, bias)


def wide_case(batch=8, **options):
    case = Case(order=8, in_orbits=12, out_orbits=16, batch=batch, size=(14, 14), **options)
    if reason := why_dense(case.x, case.plan, case.stride, case.padding):
        pytest.skip(reason)
    return case


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["", "_input_gradient", "_weight_gradient"])
@pytest.mark.parametrize("layout", FORMATS)
def test_opcheck(name, layout):
    case = Case(x_format=layout, stride=(2, 1))
    x, rows, bias, grad = (t.requires_grad_() for t in (*case.operands, case.grad))
    operands = {
        "": (x, rows, bias),
        "_input_gradient": (grad, rows, case.size, layout == torch.channels_last),
        "_weight_gradient": (x, grad),
    }[name]
    operator = getattr(torch.ops.filtra_escnn, f"fourier_conv2d{name}").default
    torch.library.opcheck(operator, (*operands, case.plan.key, case.stride, case.padding))


@pytest.mark.parametrize("layout", FORMATS)
def test_compiles_once_for_any_large_batch(layout):
    backend = CompileCounterWithBackend("aot_eager")
    module = Automatic(wide_case())
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend=backend)
    for batch in (9, 11):
        wide_case(batch, x_format=layout).check(compiled)
    assert backend.frame_count == 1


def test_torch_func_inside_compile_is_an_obstacle():
    case = wide_case()
    gradient = torch.func.grad(lambda x: Automatic.forward(module, x, case.rows, case.bias).sum())
    module = Automatic(case)
    compiled = torch.compile(gradient, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(case.x), torch.ones_like(case.x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_torchscript_tracing_is_an_obstacle():
    case = wide_case()
    traced = torch.jit.trace(Automatic(case), case.operands, check_trace=False)
    assert torch.equal(traced(*case.operands), case.x)


def test_meta_tensors_get_shapes():
    case = Case(stride=(2, 1))
    arguments = *(t.to("meta") for t in case.operands), case.plan.key, case.stride, case.padding
    assert torch.ops.filtra_escnn.fourier_conv2d(*arguments).shape == case.grad.shape
