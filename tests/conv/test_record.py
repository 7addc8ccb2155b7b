"""A checkpoint's record of what its weights mean."""

import copy
import math

import pytest
import safetensors.torch
import torch
from support import E2CNN, ESCNN, vector
from torch.nn.utils import parametrizations, prune
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

KEY = "filtra_format_1__filtra_full__kriging"


def layer_of(host, group="D4", axis=math.pi / 2, order="rsv", size=3, groups=1, **options):
    space = host.space(group, axis)
    fields = {"r": space.regular_repr, "s": space.trivial_repr, "v": vector(space)}
    source = host.nn.FieldType(space, [fields[letter] for letter in order * groups])
    target = host.regular(space, 2)
    return host.nn.R2Conv(source, target, size, groups=groups, basis="filtra-full", **options)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "saved,loading,here,there",
    [
        ({"group": "C8"}, {}, "D4", "C8"),
        ({"axis": 0.0}, {}, "at 90 degrees", "at 0 degrees"),
        ({"order": "rvs"}, {}, r"trivial \+ 1 irrep\(1, 1\)", r"irrep\(1, 1\) \+ 1 trivial"),
        ({"order": "rr", "size": 1}, {"order": "r", "size": 2}, "kernel_size=2", "kernel_size=1"),
        ({"groups": 2}, {}, "2 regular]", "groups=2"),
        ({"order": "rs" * 9 + "v"}, {"order": "rs" * 8 + "rvs"}, r"\.\.\. #", r"\.\.\. #"),
    ],
)
def test_another_meaning_is_refused_and_nothing_is_lost(host, saved, loading, here, there, strict):
    source, target = (torch.nn.Sequential(layer_of(host, **given)) for given in (saved, loading))
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(RuntimeError, match=f"layer '0' has .*{here}.*checkpoint has .*{there}"):
        target.load_state_dict(source.state_dict(), strict=strict)
    torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)


def test_fields_of_one_size_are_told_apart(host):
    space = host.space("D8")
    restricted = host.regular(space, 1).restrict((0, 4))
    quotients = (host.nn.FieldType(space, [space.quotient_repr((m, 2))]) for m in (0, 1))
    for types in (restricted, host.regular(restricted.gspace, 2)), quotients:
        first, second = (host.nn.R2Conv(t, t, 3, basis="filtra") for t in types)
        with pytest.raises(RuntimeError, match="another filter"):
            first.load_state_dict(second.state_dict())


def test_a_long_interleaved_type_has_a_short_record(host):
    source, target = (layer_of(host, order="rsv" * 100, size=1) for _ in range(2))
    target.load_state_dict(source.state_dict())
    assert torch.equal(target.weights, source.weights)
    assert source.state_dict()[KEY].numel() < 8 * 200


def averaged(layer, **options):
    average = AveragedModel(layer, **options)
    for _ in range(3):
        average.update_parameters(layer)
    return average.module.state_dict()


def moving_average(layer):
    average = {key: torch.zeros_like(value) for key, value in layer.state_dict().items()}
    for _ in range(3):
        for key, value in layer.state_dict().items():
            average[key].lerp_(value, 0.001)
    return average


def emptied(layer):
    for buffer in layer.to_empty(device="cpu").buffers():
        buffer.zero_()
    return layer.state_dict()


def cast(dtype):
    return lambda layer: {key: value.to(dtype) for key, value in layer.state_dict().items()}


ROUTES = {
    "half": lambda layer: layer.half().state_dict(),
    "bfloat16": cast(torch.bfloat16),
    "float8": cast(torch.float8_e4m3fn),
    "averaged": averaged,
    "with buffers": lambda layer: averaged(layer, use_buffers=True),
    "ema": lambda layer: averaged(layer, multi_avg_fn=get_ema_multi_avg_fn(), use_buffers=True),
    "ema of states": moving_average,
    "safetensors": lambda layer: safetensors.torch.load(safetensors.torch.save(layer.state_dict())),
    "to_empty": emptied,
    "keep_vars": lambda layer: layer.state_dict(keep_vars=True),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_record_survives_on_its_way_to_the_other_host(host, route):
    state, other = ROUTES[route](layer_of(host)), ESCNN if host is E2CNN else E2CNN
    layer_of(other).load_state_dict(state)
    with pytest.raises(RuntimeError, match="at 0 degrees.*at 90 degrees"):
        layer_of(other, axis=0.0).load_state_dict(state)


@pytest.mark.parametrize(
    "damage",
    [
        torch.zeros_like,
        torch.neg,
        lambda t: t * torch.nan,
        lambda t: t[:77],
        lambda t: t.view(8, -1).T,
        lambda t: None,
    ],
    ids=["zeros", "negated", "nan", "cut", "reshaped", "none"],
)
def test_a_damaged_record_is_refused_in_plain_text(damage):
    state = layer_of(ESCNN).state_dict()
    with pytest.raises(RuntimeError, match="damaged") as caught:
        layer_of(ESCNN).load_state_dict(state | {KEY: damage(state[KEY])})
    assert str(caught.value).splitlines()[-1].strip().isprintable()


def test_format_1_gains_a_record_when_it_is_saved_again(host):
    state, layer = layer_of(host).state_dict(), layer_of(host)
    old = state | {KEY: torch.zeros(())}
    layer.load_state_dict(old, assign=True)
    assert old[KEY].shape == ()
    torch.testing.assert_close(layer.state_dict(), state, rtol=0, atol=0)


WRAPPERS = {
    "weight_norm": lambda layer: parametrizations.weight_norm(layer, "weights", dim=None),
    "spectral_norm": lambda layer: torch.nn.utils.spectral_norm(layer, "weights"),
    "prune": lambda layer: prune.l1_unstructured(layer, "weights", 0.5),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_reparametrised_weights_are_guarded_too(wrap):
    source, target = wrap(layer_of(ESCNN, axis=0.0)), wrap(layer_of(ESCNN))
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(RuntimeError, match="at 90 degrees.*at 0 degrees"):
        target.load_state_dict(source.state_dict())
    unmarked = {key: value for key, value in source.state_dict().items() if key != KEY}
    with pytest.raises(RuntimeError, match="checkpoint has basis='harmonic'"):
        target.load_state_dict(unmarked, strict=False)
    torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)
