"""What the operators would launch, compiled for real cards and inspected."""

import re

import pytest
import sass
import torch
from fourier_reference import Case
from triton_without_a_card import PRODUCTS, SHARED_BYTES, compile_launches

from filtra_escnn._fourier.cuda import backend as cuda

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not cuda.HAS_TRITON, reason="Triton is not installed"),
    pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION"),
]
OPERANDS = {"float32": "tf32", "tf32": "tf32", "float16": "f16", "bfloat16": "bf16"}


@pytest.mark.parametrize(
    "capability, order, precision, layout, has_bias",
    [
        (90, 8, "tf32", torch.contiguous_format, False),
        (90, 4, "bfloat16", torch.contiguous_format, False),
        (80, 4, "float16", torch.channels_last, False),
        (80, 4, "float32", torch.channels_last, True),
    ],
    ids=str,
)
def test_the_products_use_tensor_cores_and_fit(capability, order, precision, layout, has_bias):
    case = Case(order, 64, 64, x_format=layout, grad_format=layout, has_bias=has_bias)
    kernels = compile_launches(case, precision, capability)
    assert all(k.asm["cubin"] and k.metadata.shared <= SHARED_BYTES for k in kernels)

    products = [k for k in kernels if k.name in PRODUCTS]
    assert len(products) == 3
    instruction = r"wgmma\.mma_async" if capability == 90 else r"\smma\.sync"
    for ptx in (k.asm["ptx"] for k in products):
        assert re.search(rf"{instruction}\S*\.f32\.{OPERANDS[precision]}\.", ptx)
        assert re.search(r"cp\.async\.cg\.shared\.global .*0x10", ptx), "no 16-byte prefetch"
        assert not re.search(r"\s(atom|red)\.", ptx), "atomics are not deterministic"
    if capability == 90:
        assert not any(sass.races(sass.parse(sass.disassemble(k.asm["cubin"]))) for k in products)
