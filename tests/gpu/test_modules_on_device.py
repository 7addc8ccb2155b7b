"""The hosts' other modules on a device: their values, and no synchronisation."""

import copy

import torch
from module_cases import CASES, PATCHED, batch, build, on_each_host
from support import run


def output_and_gradients(module, x):
    x = x.detach().requires_grad_()
    y = run(module, x)
    leaves = [x, *(p for p in module.parameters() if p.requires_grad)]
    return y, *torch.autograd.grad(y, leaves, y.detach().cos(), materialize_grads=True)


@on_each_host(CASES)
def test_values_gradients_and_statistics_match_the_cpu(device, host, name):
    here = build(host, name, "interleaved").double()
    there, x = build(host, name, "interleaved").to(device, torch.float64), batch(here).double()
    there.load_state_dict(copy.deepcopy(here.state_dict()))
    has_dropout = any("Dropout" in type(part).__name__ for part in here.modules())
    for training in not has_dropout, False:
        expected = output_and_gradients(here.train(training), x), here.state_dict()
        actual = output_and_gradients(there.train(training), x.to(device)), there.state_dict()
        torch.testing.assert_close(actual, expected, check_device=False)


@on_each_host(PATCHED)
def test_no_synchronisation(cuda, never_waiting, host, name):
    module = build(host, name, "interleaved").to(cuda)
    x = batch(module, device=cuda)
    output_and_gradients(module, x)
    with never_waiting():
        output_and_gradients(module, x)
