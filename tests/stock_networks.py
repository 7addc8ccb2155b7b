"""Runs networks in a process that never imports filtra_escnn: python stock_networks.py FOLDER"""

import re
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import torch

BENCHMARKS = str(Path(__file__).parent.parent / "benchmarks")
sys.path.append(BENCHMARKS)
from published import tensors  # noqa: E402


def convolutions(model):
    return {name: m for name, m in model.named_modules() if hasattr(m, "expand_parameters")}


@contextmanager
def smooth(model, pooled):
    """Rounding must tip no ReLU and no maximum, since one in a million moves a gradient by 4%.

    ELUs replace the former. The first model that runs leaves the inputs of its maxima in `pooled`,
    and later ones take those values in place of their own, which must agree up to rounding.
    """

    def follow(name, module, inputs):
        (x,) = tensors(inputs)
        first = pooled.setdefault(name, x.detach().clone())
        if not torch.compiler.is_compiling():
            assert (x - first).norm() < 1e-5 * first.norm(), name
        x = first + (x - x.detach())
        return type(inputs[0])(x, module.in_type)

    with ExitStack() as stack:
        stack.enter_context(mock.patch("torch.nn.functional.relu", torch.nn.functional.elu))
        for name, module in model.named_modules():
            if re.search("Max|GroupPooling", type(module).__name__):
                stack.enter_context(module.register_forward_pre_hook(partial(follow, name)))
        yield


def step(model, leaves, pooled):
    """The outputs and the gradients of a training step at the benchmark's size, then inference."""
    torch.manual_seed(1)
    inputs = model.inputs(model.batch, model.size)
    with smooth(model, pooled):
        outputs = tensors(model.train()(*inputs))
    gradients = torch.autograd.grad(sum((y * torch.randn(y.shape)).sum() for y in outputs), leaves)
    with torch.no_grad():
        return [y.detach() for y in outputs], gradients, tensors(model.eval()(*inputs))


def with_given_weights(model, given):
    """A FILTRA layer comes as its filter and its bias, which the stock layer then expands to."""
    parameters, filters, pooled = given
    for module in model.modules():
        getattr(module, "reset_running_stats", lambda: None)()
    own = dict(model.named_parameters())
    with torch.no_grad():
        leaves = [own[name].copy_(value) for name, value in parameters.items()]
    for name, expanded in filters.items():
        leaves += [tensor.requires_grad_() for tensor in expanded if tensor is not None]
        convolutions(model)[name].expand_parameters = lambda expanded=expanded: expanded
    return step(model, leaves, pooled)


if __name__ == "__main__":
    sys.path.insert(0, BENCHMARKS)  # The tests have a networks.py too.
    import e2cnn.nn
    import escnn.nn
    from networks import STOCK, build

    for host in escnn, e2cnn:  # It is most of the time to build, and the weights are given.
        host.nn.init.generalized_he_init = lambda *arguments, **options: None
    for file in Path(sys.argv[1]).glob("*.given"):
        fields, contenders = torch.load(file)
        model = build(file.stem, STOCK, fields)
        torch.save(
            [with_given_weights(model, given) for given in contenders], file.with_suffix(".pt")
        )
