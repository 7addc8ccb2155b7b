"""Whole networks, exported here and run by a process that has only torch and onnxruntime."""

import functools

import pytest
import torch
from networks import NETWORKS, PAIRS, on_its_hosts, small_network, tensors
from support import HOSTS, python
from torch.export import Dim
from torch.testing import assert_close

import filtra_escnn

ELSEWHERE = """
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["filtra_escnn", "escnn", "e2cnn", "published"]))
import torch, onnxruntime

for path in Path(sys.argv[1]).glob("*.pt"):
    module, inputs, expected = torch.load(path, weights_only=False)
    outputs = module(*inputs)
    outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)

    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), inputs)}
    outputs = list(map(torch.from_numpy, session.run(None, feed)))
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)
    print(path.stem)
"""


@functools.cache
def exported(name, host):
    """A network in eval mode and its exported form."""
    torch.manual_seed(0)
    model, inputs = small_network(name, HOSTS[host])
    model(*inputs)  # Moves the running statistics.
    plain = filtra_escnn.export(model, *inputs)
    return model.eval(), plain


@on_its_hosts(marks=lambda name: [pytest.mark.slow] * (name != "wide-resnet"))
def test_the_batch_and_the_image_size_are_free(name, host, request):
    if name == "encoder" and torch.__version__ < "2.10":
        request.applymarker(pytest.mark.xfail(reason="a map of one pixel ties the trace to it"))
    model, plain = exported(name, host.name)
    for batch, size in (1, model.small_size), (3, model.small_size + 8):
        inputs = model.inputs(batch, size)
        assert_close(tensors(plain(*tensors(inputs))), tensors(model(*inputs)))
    # A norm that follows a residual sum has no layer to itself.
    assert plain.code.count("torch.batch_norm") == {"wide-resnet": 3, "convnext": 1}.get(name, 0)


@pytest.mark.slow
def test_the_results_run_without_this_package(tmp_path):
    converted = {}
    for name in NETWORKS:
        for host in NETWORKS[name].hosts:
            model, plain = exported(name, host)
            example, inputs = (model.inputs(batch, model.small_size) for batch in (2, 3))
            with torch.no_grad():
                saved = plain, tensors(inputs), tensors(model(*inputs))
            torch.save(saved, tmp_path / f"{name}-{host}.pt")
            # Conversion is slow, and the hosts mostly give the very same module.
            key = plain.code, *[t.numpy().tobytes() for t in plain.state_dict().values()]
            if key not in converted:
                free = [{0: Dim.DYNAMIC}] * len(example)
                converted[key] = torch.onnx.export(
                    plain, tuple(tensors(example)), dynamic_shapes=free, dynamo=True, verbose=False
                )
            converted[key].save(tmp_path / f"{name}-{host}.onnx")
    assert len(python("-c", ELSEWHERE, tmp_path).split()) == len(PAIRS)
