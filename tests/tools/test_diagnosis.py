import pytest
import torch
import torch.nn.functional as F
from steps import Steps, facts
from support import ESCNN, run

from filtra_escnn import assert_equivariant, equivariance_error


def conv(host, size=3, transposed=False, **options):
    fields = host.regular(host.space("D4"), 1)
    cls = host.nn.R2ConvTransposed if transposed else host.nn.R2Conv
    return cls(fields, fields, size, basis="filtra", **options)


def diagnosis(model, size, *types):
    return equivariance_error(model, *types, size=size, samples=2).diagnosis


def test_an_equivariant_model_has_no_diagnosis(host):
    assert diagnosis(conv(host, stride=2), 9) is None


@pytest.mark.parametrize("size", [14, 16, 19])
def test_the_sizes_are_the_nearest_that_work(host, size):
    first = conv(host, padding=1, stride=2)
    model = host.nn.SequentialModule(
        first, host.nn.PointwiseMaxPool(first.out_type, 2), conv(host, padding=1, stride=2)
    )
    # The first layer needs an odd side, the pool an even one, and the last an odd one.
    working = [n for n in range(3, 30) if n % 2 and (n + 1) // 2 % 4 == 2]
    below, above = max(n for n in working if n <= size), min(n for n in working if n >= size)
    found = diagnosis(model, size)
    if size in working:
        assert found is None
    else:
        assert facts(found) == ("0", True, ((below, below), (above, above)))


def test_the_message_names_the_module_the_cause_and_the_sizes(host):
    inner = host.nn.SequentialModule(conv(host), conv(host, stride=2))
    model = host.nn.SequentialModule(conv(host, padding=1), inner)
    message = (
        "Equivariance breaks in model.1.1 (R2Conv). Its stride of 2 is off centre on 10×10 "
        "pixels.\nfiltra_escnn.nn.Downsample and filtra_escnn.nn.Upsample are centred at any size."
        "\nInput sizes that work: 11×11 and 13×13."
    )
    assert str(equivariance_error(model, size=12)).endswith(message)
    with pytest.raises(AssertionError) as raised:
        assert_equivariant(model, size=12)
    assert str(raised.value).endswith(message)


def test_height_and_width_are_mended_separately():
    assert diagnosis(conv(ESCNN, stride=2), (9, 12)).sizes == ((9, 11), (9, 13))


@pytest.mark.parametrize(
    "make",
    [
        lambda nn, t: nn.PointwiseMaxPool(t, 3, 2, ceil_mode=True),
        lambda nn, t: nn.PointwiseAvgPool(t, 3, 2),
        lambda nn, t: nn.PointwiseAvgPoolAntialiased(t, 0.6, 2),
        lambda nn, t: nn.PointwiseMaxPoolAntialiased(t, 3, 2),
        lambda nn, t: nn.NormMaxPool(t, 3, 2),
    ],
)
def test_each_kind_of_pool(host, make):
    layer = conv(host, padding=1)
    model = host.nn.SequentialModule(layer, make(host.nn, layer.out_type))
    assert facts(diagnosis(model, 10)) == ("1", True, ((9, 9), (11, 11)))


def between(middle, **parts):
    def forward(m, x):
        return run(m.last, middle(m, run(m.first, x)))

    return Steps(forward, first=conv(ESCNN, padding=1), last=conv(ESCNN, padding=1), **parts)


def test_pooling_with_torch_between_two_layers():
    model = between(lambda m, y: m.pool(y), pool=torch.nn.MaxPool2d(2))
    assert facts(diagnosis(model, 9)) == ("pool", True, ((8, 8), (10, 10)))
    found = diagnosis(torch.nn.Sequential(between(lambda m, y: F.avg_pool2d(y, 2))), 9)
    assert facts(found) == ("0", True, ((8, 8), (10, 10)))
    assert "after model.0.first (R2Conv) and before model.0.last (R2Conv)" in found.message


@pytest.mark.parametrize(
    "culprit", [torch.nn.Conv2d(8, 8, 3, stride=2), torch.nn.Conv2d(8, 8, 1)], ids=str
)
def test_a_layer_that_is_never_equivariant_is_not_called_off_centre(culprit):
    model = between(lambda m, y: m.culprit(m.relu(y)), relu=torch.nn.ReLU(), culprit=culprit)
    assert facts(diagnosis(model, 10)) == ("culprit", False, ())


def test_another_layout_is_not_blamed_for_a_later_fault():
    def forward(m, x):
        y = m.relu(run(m.first, x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return run(m.last, y)

    model = Steps(forward, first=conv(ESCNN), relu=torch.nn.ReLU(), last=conv(ESCNN, stride=2))
    assert diagnosis(model, 10).module == "last"


def test_a_head_that_takes_one_size_only():
    layer = conv(ESCNN, stride=2)
    model = Steps(lambda m, x: m.head(run(m.conv, x).flatten(1)), conv=layer)
    model.head = torch.nn.Linear(8 * 4 * 4, 2)
    report = equivariance_error(model, layer.in_type, "invariant", size=10, samples=2)
    assert [x[:2] for x in report.breaks] == [
        ("head", "channels and pixels"),
        ("conv", "off centre"),
    ]
    assert facts(report.diagnosis) == ("head", False, ()) and "sizes" not in str(report)
    assert diagnosis(model, 9, layer.in_type, "invariant").module == "head"


def test_other_causes(host):
    found = diagnosis(conv(host, transposed=True, stride=2, output_padding=1), 5)
    assert not found.off_centre and "output_padding" in found.message

    layer = conv(host)
    restrict = host.nn.RestrictionModule(layer.out_type, (0, 1))
    last = host.nn.R2Conv(restrict.out_type, restrict.out_type, 3, basis="filtra")
    body = host.nn.SequentialModule(layer, restrict, last, host.nn.GroupPooling(last.out_type))
    found = diagnosis(body, 7, layer.in_type, "invariant")
    assert found.module == "1" and "subgroup" in found.message


@pytest.mark.filterwarnings("ignore:Using `torch.compile")
def test_a_compiled_model():
    model = torch.compile(conv(ESCNN, stride=2), backend="eager")
    assert diagnosis(model, 8).sizes == ((7, 7), (9, 9))


def test_the_sizes_that_are_tried_raise_no_warnings(recwarn):
    pool = ESCNN.nn.PointwiseAvgPool(conv(ESCNN).in_type, 2)
    assert diagnosis(ESCNN.nn.SequentialModule(pool, conv(ESCNN, stride=2)), 11).sizes
    assert not [warning for warning in recwarn if "off centre" in str(warning.message)]


def test_the_layers_of_a_function_are_seen():
    layer = conv(ESCNN, stride=2)
    found = diagnosis(lambda x: layer(x), 8, layer.in_type)
    assert "in one R2Conv" in found.message and found.sizes == ((7, 7), (9, 9))


def test_a_layer_that_is_called_by_its_forward_is_seen():
    model = Steps(lambda m, x: m.conv.forward(m.conv.in_type(x)).tensor, conv=conv(ESCNN, stride=2))
    assert facts(diagnosis(model, 8)) == ("conv", True, ((7, 7), (9, 9)))
