"""`GeometricTensor`'s and `FieldType`'s own operators, in one graph and with no copy."""

import pytest
import torch
from networks import Launches, in_one_graph
from support import ESCNN
from torch.testing import assert_close
from torch.utils._pytree import tree_map


def in_place(nn, x, y):
    x = x * 1.0
    x += y
    x *= 2.0
    x -= y
    return x


OPERATORS = {
    "arithmetic": lambda nn, x, y: x + 2.0 * y - x * 0.5,
    "in place": in_place,
    "to": lambda nn, x, y: x.to(torch.float64),
    "direct sum": lambda nn, x, y: nn.tensor_directsum([x, y, x]),
    "split": lambda nn, x, y: x.split([1, 3])[1],
    "slice": lambda nn, x, y: x[1:, 1:3, 1:],
    "last field": lambda nn, x, y: x[:, -1],
    "step": lambda nn, x, y: x[0, ::2, 1:] + y[0, ::2, 1:],
    "step after an ellipsis": lambda nn, x, y: x[..., 1::2, :, :],
    "sum of types": lambda nn, x, y: nn.GeometricTensor(
        x.tensor.repeat(1, 2, 1, 1), x.type + y.type
    ),
    "restriction": lambda nn, x, y: nn.tensor_directsum([x, y]).restrict((0, 2)),
    "two restrictions": lambda nn, x, y: nn.tensor_directsum(
        [x.restrict((None, 4)), y.restrict((None, 4))]
    ).restrict(2),
}


def pair(host, device="cpu"):
    """Their types are equal, and are not the same object."""
    types = host.mixed("D4"), host.mixed("D4")
    return [host.nn.GeometricTensor(torch.randn(2, t.size, 3, 3).to(device), t) for t in types]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.slow
def test_one_graph_and_no_copy_to_the_device(host, name):
    inputs, operator = pair(host), OPERATORS[name]
    expected = operator(host.nn, *inputs)
    actual = in_one_graph(operator)(host.nn, *inputs)
    assert_close(actual.tensor, expected.tensor)
    assert actual.type == expected.type and hash(actual.type) == hash(expected.type)
    assert vars(actual.type).keys() >= vars(expected.type).keys()

    inputs = pair(host, "meta")
    with Launches() as seen:
        y = operator(host.nn, *inputs)
    assert seen.devices == {"meta"} and y.type == expected.type and y.shape == expected.shape


def test_a_graph_still_tells_types_apart(host):
    fields = host.mixed("D4")
    others = [fields.sorted(), host.scalars(fields.gspace, fields.size), fields.restrict((0, 2)), 3]
    compare = in_one_graph(lambda x, other: x + (fields == other) + 2 * (fields != other))
    assert [int(compare(torch.zeros(1), t)) for t in [host.mixed("D4"), *others]] == [1, 2, 2, 2, 2]


def test_one_graph_serves_equal_types(host):
    add = in_one_graph(lambda x, y: (x + y).tensor)
    add(*pair(host))
    with torch.compiler.set_stance("fail_on_recompile"):
        x, y = pair(host)
        assert torch.equal(add(x, y), x.tensor + y.tensor)


def test_it_is_a_container_to_torch(host):
    x = pair(host)[0]
    y = tree_map(torch.neg, x)
    assert vars(y).keys() == vars(x).keys() and y.type is x.type
    assert torch.equal(y.tensor, -x.tensor)


def test_a_cloud_of_points_is_one_too():
    fields = ESCNN.mixed()
    x = fields(torch.randn(5, fields.size), torch.randn(5, 2))
    assert tree_map(torch.Tensor.double, x).coords.dtype == torch.float64


def test_a_graph_restricts_each_type_that_it_is_given(host):
    restrict = in_one_graph(lambda x: x.restrict((0, 2)))
    for group, axis in ("D4", 0.0), ("D8", 0.0), ("D4", 0.5):
        fields = host.regular(host.space(group, axis), 2)
        x = host.nn.GeometricTensor(torch.randn(1, fields.size, 2, 2), fields)
        actual, expected = restrict(x).type, fields.restrict((0, 2))
        assert actual == expected and actual.gspace.name == expected.gspace.name


def test_joining_fields_of_one_kind_compares_no_matrices(host, monkeypatch):
    space = host.space("C8")
    regular, quotient = space.regular_repr, space.quotient_repr(2)
    twin = object.__new__(type(regular))
    vars(twin).update(vars(regular))
    assert twin == regular != quotient
    twin.change_of_basis = -regular.change_of_basis
    assert twin != regular

    x = host.nn.GeometricTensor(torch.ones(1, 24, 2, 2), host.regular(space, 3))
    monkeypatch.delattr("numpy.allclose")
    assert host.nn.tensor_directsum([x, x]).type.representations[5] == regular


def test_a_tensor_that_a_graph_makes_can_be_split_and_indexed(host):
    fields = host.regular(host.space("C4"), 3)

    def parts(x):
        made = host.nn.GeometricTensor(2 * x, fields)
        return made.split([1])[1].tensor, made[:, 1:].tensor

    torch.compiler.reset()
    x = torch.randn(2, 12, 3, 3)
    for part in torch.compile(parts, fullgraph=True, backend="eager")(x):
        assert torch.equal(part, 2 * x[:, 4:])
