"""Higher derivatives and torch.func, against the same on a dense convolution."""

from unittest import mock

import pytest
import torch
from fourier_reference import Case, assert_matches, refusal
from torch import func
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from filtra_escnn._jit import runtime

ALL = (0, 1, 2)


@pytest.fixture(params=[1, 2], ids=["stride 1", "stride 2"])
def case(request):
    return Case(order=8, in_orbits=1, out_orbits=1, size=(3, 4), stride=(request.param,) * 2)


def loss(convolve):
    return lambda *operands: convolve(*operands).pow(3).sum()


def stacked(tensor, dim=0):
    return torch.stack([tensor, tensor.flip(-1), 2 * tensor], dim)


def repeated_gradients(convolve, *operands):
    leaves = [operand.detach().requires_grad_() for operand in operands]
    value, results = loss(convolve)(*leaves), []
    for _ in range(3):
        results.append(torch.autograd.grad(value, leaves, create_graph=True))
        value = sum(gradient.square().mean() for gradient in results[-1]).sqrt()
    return results


def dual_numbers(convolve, x, rows, bias):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(rows, rows.flip(0, 1))
        return forward_ad.unpack_dual(convolve(x, dual, bias)).tangent


def per_sample_gradients(convolve, x, rows, bias):
    return func.vmap(func.grad(loss(convolve), ALL), (0, None, None))(x[:, None], rows, bias)


TRANSFORMS = {
    "a lazily negated input": lambda f, x, r, b: f(x._neg_view(), r, b),
    "three backward passes": repeated_gradients,
    "dual numbers": dual_numbers,
    "per-sample gradients": per_sample_gradients,
    "grad": lambda f, *a: func.grad(loss(f), ALL)(*a),
    "jvp": lambda f, *a: func.jvp(f, a, tuple(t.flip(-1) for t in a)),
    "jvp of the bias": lambda f, x, r, b: func.jvp(lambda b: f(x, r, b), (b,), (b,)),
    "jvp without a bias": lambda f, x, r, b: func.jvp(lambda x: f(x, r), (x,), (x.flip(0),)),
    "jacrev": lambda f, *a: func.jacrev(f, ALL)(*a),
    "jacfwd": lambda f, *a: func.jacfwd(f, ALL)(*a),
    "forward over reverse": lambda f, *a: func.jvp(func.grad(loss(f), ALL), a, a),
    "reverse over forward": lambda f, *a: func.grad(lambda *b: func.jvp(loss(f), b, a)[1], ALL)(*a),
    "hessian": lambda f, *a: func.hessian(loss(f), 1)(*a),
    "vectorised jacobian": lambda f, *a: torch.autograd.functional.jacobian(f, a, vectorize=True),
    "vmap of x": lambda f, x, r, b: func.vmap(f, (2, None, None))(stacked(x, 2), r, b),
    "vmap of the bias": lambda f, x, r, b: func.vmap(f, (None, None, 1))(x, r, stacked(b, 1)),
    "vmap of all": lambda f, *a: func.vmap(f)(*map(stacked, a)),
    "grad of vmap": lambda f, *a: func.grad(loss(func.vmap(f)), ALL)(*map(stacked, a)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_matches_dense(case, name):
    def convolve(x, *parameters):
        assert refusal(x) is None
        return case.fourier(x, *parameters)

    actual = TRANSFORMS[name](convolve, *case.operands)
    expected = TRANSFORMS[name](case.dense, *(operand.double() for operand in case.operands))
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert_matches(ours, theirs)


def test_vmap_over_nothing(case):
    y = func.vmap(case.fourier)(*(stacked(operand)[:0] for operand in case.operands))
    assert y.shape == (0, *case.grad.shape)


@pytest.mark.parametrize("wanted", ALL)
def test_one_gradient_alone(case, wanted):
    expected = case.output_and_gradients(case.dense)[1 + wanted]
    case.operands[wanted].requires_grad_()
    case.fourier(*case.operands).backward(case.grad)
    assert_matches(case.operands[wanted].grad, expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(case, reentrant):
    _, *expected = case.output_and_gradients(case.dense)
    leaves = [operand.requires_grad_() for operand in case.operands]
    checkpoint(case.fourier, *leaves, use_reentrant=reentrant).backward(case.grad)
    for leaf, gradient in zip(leaves, expected, strict=True):
        assert_matches(leaf.grad, gradient)


def test_backward_under_autocast_stays_in_float32(case):
    y = case.fourier(case.x.requires_grad_(), case.rows)
    with torch.autocast("cpu"):
        y.backward(case.grad)
    assert_matches(case.x.grad, case.output_and_gradients(case.dense)[1])


@pytest.mark.parametrize(
    "transform, reason",
    [
        (func.functionalize, "functionalize"),
        (lambda f: func.jacfwd(func.jacfwd(f)), "forward mode"),
    ],
)
def test_unsupported_transforms_are_obstacles(case, transform, reason):
    reasons = []

    def look(x):
        reasons.append(refusal(x))
        return x.sum()

    transform(look)(case.x)
    assert reason in reasons[0]


def test_a_step_packs_the_weights_once(case):
    with mock.patch.object(runtime, "run", wraps=runtime.run) as kernel:
        case.output_and_gradients(case.fourier)
    called = [call.args[0] for call in kernel.call_args_list]
    assert called == ["pack", "forward", "gradients"]


def test_a_hook_may_hand_saved_tensors_back_with_gaps(case):
    def with_gaps(tensor):
        return torch.stack([tensor, tensor + 1], -1)[..., 0]

    with torch.autograd.graph.saved_tensors_hooks(with_gaps, lambda tensor: tensor):
        actual = case.output_and_gradients(case.fourier)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        assert all(map(torch.equal, actual, case.output_and_gradients(case.fourier)))
