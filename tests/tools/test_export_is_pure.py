"""No call changes an export, its conditions survive ONNX, and exporting leaves torch as it was."""

import io
import itertools
import threading

import onnxruntime
import pytest
import sympy
import torch
import torch.nn.functional as F
from steps import Steps
from support import ESCNN, Plain, images, python
from torch.export import Dim
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from filtra_escnn import export
from filtra_escnn._tools.export import precomputing
from filtra_escnn._tools.export.formulas import distance
from filtra_escnn._tools.precision import full_precision


def through_type_as(m, x):
    t = torch.zeros(1).type_as(x)
    t += x.mean()
    return t * 1


def read_by_its_first_name(m, x):
    t = torch.ones(3)
    torch.atleast_2d(t)[0].add_(x[0])
    return 2 * t


def in_a_block(m, x):
    t = torch.ones(3)
    with torch.autocast("cpu"):
        t += x[0]
        u = m.log_std.view(-1)
    return t, u


def integers(m, x):
    counts = m.counts.clone()
    counts += (x[0] > 0).long()
    return counts, m.counts, m.counts[1:] + 1


def only_copied_in_this_dtype(m, x):
    return m.counts.type_as(x).add_(x[0])


FORWARDS = [
    through_type_as,
    read_by_its_first_name,
    in_a_block,
    integers,
    only_copied_in_this_dtype,
    lambda m, x: (x + 1, m.log_std.exp(), m.log_std, m.log_std.exp().expand_as(x)[0]),
    lambda m, x: torch.broadcast_tensors(x + 1, m.log_std.exp())[1][:1],
    lambda m, x: torch.ones(3).type_as(x),
]


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def with_tensors(forward):
    model = Steps(forward)
    model.log_std = torch.nn.Parameter(torch.randn(3))
    model.register_buffer("counts", torch.arange(3))
    return model


@pytest.mark.parametrize("forward", FORWARDS)
@torch.no_grad()
def test_neither_a_call_nor_a_change_to_its_outputs_is_remembered(forward):
    model, x = with_tensors(forward), torch.ones(2, 3)
    plain, expected = export(model, torch.zeros(2, 3)), model(x)
    for module in [plain] if forward is in_a_block else [plain, saved_and_loaded(plain)]:
        for _ in range(3):
            outputs = module(x)
            assert_close(outputs, expected)
            for y in outputs if isinstance(outputs, tuple) else [outputs]:
                y += 1


@pytest.mark.parametrize(
    "forward, fault", [(through_type_as, "would change"), (FORWARDS[-1], "would share")]
)
def test_the_final_check_sees_what_the_analysis_misses(forward, fault, monkeypatch):
    monkeypatch.setattr(precomputing, "changed_by", lambda node: set())
    monkeypatch.setattr(precomputing, "allocators", lambda node: set())
    with pytest.raises(TypeError, match=fault):
        export(with_tensors(forward), torch.ones(2, 3))


def test_state_that_is_changed_through_an_alias_is_refused():
    model = with_tensors(lambda m, x: x + m.log_std.type_as(x).add_(x[0]))
    with pytest.raises(TypeError, match=r"model\.log_std changes in each call"):
        export(model, torch.zeros(2, 3))


def test_a_distance_is_zero_just_where_its_condition_holds():
    a, b = sympy.symbols("a b", integer=True)
    relations = [sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge]
    conditions = [relation(a, side) for relation in relations for side in (b, 0.4 * b)]
    conditions += [(a > 2) & (b < 3), (a > 2) | (b < 3), ~((a > 2) & (b < 3))]
    for condition, m, n in itertools.product(conditions, range(5), range(6)):
        found = distance(condition, {a: m, b: n})
        holds = sympy.lambdify((a, b), condition, "math")(m, n)
        assert isinstance(found, int) and found >= 0 and (found == 0) == holds


@pytest.mark.slow
@pytest.mark.parametrize(
    "forward",
    [
        lambda x: F.pad(x, (0, 1)) + 1 if x.shape[3] % 2 else 2 * x,
        lambda x: 2 * x if x.shape[2] == x.shape[3] else -x,
        lambda x: 2 * x if x.shape[3] > 5 and x.shape[0] > 1 else -x,
        lambda x: 2 * x if 5 * x.shape[2] < 6 * x.shape[3] else -x,
    ],
    ids=["odd", "square", "large", "ratio"],
)
def test_onnxruntime_is_right_or_raises(forward):
    example, free = torch.randn(2, 1, 6, 6), dict.fromkeys((0, 2, 3), Dim.AUTO)
    plain = export(Steps(lambda m, x: forward(x)), example)
    program = torch.onnx.export(plain, (example,), dynamic_shapes=[free], dynamo=True)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    refused = 0
    for shape in (3, 1, 8, 8), (2, 1, 7, 7), (2, 1, 8, 6), (2, 1, 4, 4), (1, 1, 6, 6):
        x = torch.randn(shape)
        feed = {session.get_inputs()[0].name: x.numpy()}
        try:
            plain(x)
        except AssertionError:
            refused += 1
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                session.run(None, feed)
        else:
            assert_close(torch.from_numpy(session.run(None, feed)[0]), forward(x))
    assert 0 < refused < 5


def test_a_refused_size_is_explained_in_words():
    def forward(m, x):
        half = F.max_pool2d(x, 2)
        half = half + F.interpolate(F.max_pool2d(half, 2), scale_factor=2)
        return x + F.interpolate(half, scale_factor=2)

    plain = export(Steps(forward), torch.ones(2, 1, 16, 16))
    words = r"\[2\] must be a multiple of 4 and at least \d, such as 8, 12, 16, 20, 24; or else"
    with pytest.raises(AssertionError, match=words):
        plain(torch.ones(2, 1, 18, 16))


def test_one_pixel_is_refused_if_the_model_could_not_be_compared_there():
    def forward(m, x):
        return x.squeeze().sum(2)

    plain, x = export(Steps(forward), torch.ones(2, 2, 3, 3)), torch.ones(2, 2, 1, 3)
    with pytest.raises(AssertionError, match=r"shape\[2\] must be at least 2"):
        plain(x)


def test_a_twin_that_could_not_be_checked_is_not_trusted():
    class Picky(ESCNN.nn.ReLU):
        def forward(self, x):
            assert x.shape[2] == 7
            return super().forward(x)

        def export(self):
            return torch.nn.Identity()

    with pytest.raises(TypeError, match=r"export\(model, x\)"):
        export(Picky(ESCNN.regular(ESCNN.space("C4"), 1)))


def test_integer_buffers_serve_as_numbers():
    def forward(m, x):
        y = x[:, m.counts[1] : m.counts[2]]
        return y.view(len(x), -1, int(m.counts[2])), x[:, m.counts], x[:, : m.counts.tolist()[2]]

    model, x = with_tensors(forward), torch.randn(3, 4, 6)
    assert_close(export(model, torch.randn(2, 4, 4))(x), model(x))


def test_a_refusal_names_the_users_line():
    def forward(m, x):
        return x if x.sum() > 0 else -x

    with pytest.raises(TypeError, match=r"line \d+, in forward\s+return x if x.sum"):
        export(Steps(forward), torch.ones(2))


def test_type_keeps_its_other_uses():
    def forward(m, x):
        class Meta(type):
            pass

        made = Meta("Made", (), {})
        assert not issubclass(float, type) and issubclass(Meta, type) and type(float) is type
        assert isinstance(made, Meta) and not isinstance(float, Meta) and type[int]
        return x + 1

    assert_close(export(Steps(forward), torch.ones(2))(torch.ones(3)), torch.full((3,), 2.0))


def test_both_branches_of_a_cond_are_kept():
    model = Steps(
        lambda m, x: torch.cond(x.sum() > 0, lambda x: x[:, :2] + 1, lambda x: -x[:, :2], (x,))
    )
    plain, x = export(model, torch.ones(2, 3)), torch.rand(4, 3)
    assert_close((plain(x), plain(-x)), (x[:, :2] + 1, x[:, :2]))


def test_torchs_counter_counts_an_export():
    layer = ESCNN.layer()
    plain = export(Plain(layer), x := images(layer))
    with FlopCounterMode(display=False) as counter:
        y = plain(x)
    assert counter.get_total_flops() == 2 * y.numel() * x.shape[1] * 9


def torchs_state():
    cudnn = torch.backends.cudnn.allow_tf32, torch._C._get_cudnn_allow_tf32
    return cudnn, torch.get_float32_matmul_precision(), torch.nn.Module.__call__


def test_measurements_that_overlap_restore_torch_at_the_end():
    before, first, second = torchs_state(), full_precision(), full_precision()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    between = torch._C._get_cudnn_allow_tf32()
    second.__exit__(None, None, None)
    assert not between and torchs_state() == before


def test_exports_in_several_threads():
    before, x, results = torchs_state(), torch.randn(2, 3), {}
    models = [torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.ReLU()) for _ in range(3)]
    threads = [
        threading.Thread(target=lambda m=model: results.update({m: export(m, x)}))
        for model in models
    ]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert torchs_state() == before
    assert_close([results[model](x) for model in models], [model(x) for model in models])


WITHOUT_PRIVATE_NAMES = """
import torch
del torch._assert, torch._assert_async
for name in "_is_amx_tile_supported", "_is_avx512_bf16_supported":
    vars(torch.cpu).pop(name, None)
from filtra_escnn._torch import bfloat16_instructions
print(bfloat16_instructions())
"""


@pytest.mark.slow
def test_the_import_needs_no_private_function_of_torch():
    assert python("-c", WITHOUT_PRIVATE_NAMES).strip() == "None"
