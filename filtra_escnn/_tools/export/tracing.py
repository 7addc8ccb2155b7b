"""Exporting a model by recording what it does with a sample of its input."""

import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from ..._hosts.modules import HOST_MODULES
from ..._torch import own_buffers, own_parameters, pytree
from ..copying import copy_model
from .assembly import assembled, remove_idle_nodes
from .capture import Notes, capture
from .checking import mismatch
from .folding import fold
from .fusing import Fuser
from .memory import changed_by
from .precomputing import Precomputed, copy_varying, state_of
from .sample import EXTENTS, Extent, Sample
from .signature import write_arguments, write_checks


def traced(
    model: torch.nn.Module, sample: Sample, name: str, algorithm: str = "dense"
) -> GraphModule:
    """The freest and fastest module that gives the model's outputs. `name` is for errors."""
    if HOST_MODULES == "stock":
        raise TypeError(
            f"{name} ({type(model).__name__}) cannot be exported with FILTRA_HOST_MODULES=stock, "
            "because torch.export cannot follow the hosts' own modules; unset it"
        )
    expected, fault = sample.outputs(model), None
    for candidate in _candidates(model, sample, name, Fuser(model, algorithm)):
        fault = mismatch(candidate, sample, expected)
        if fault is None:
            return candidate
    raise TypeError(
        f"{name} ({type(model).__name__}) cannot be exported: {fault}. Make its forward depend "
        "only on its arguments and its tensors, and use torch's operators throughout"
    )


def _candidates(
    model: torch.nn.Module, sample: Sample, name: str, fuser: Fuser
) -> Iterator[GraphModule]:
    """With a free batch if that works, and each first folded and then not."""
    if sample.batch == 1:
        with suppress(TypeError):  # It may take a batch of one and no other.
            yield from _modules(model, sample.resized("batch", 2), name, fuser)
    yield from _modules(model, sample, name, fuser)


def _modules(
    model: torch.nn.Module, sample: Sample, name: str, fuser: Fuser
) -> Iterator[GraphModule]:
    program, notes = _record(copy_model(model), sample, name)

    def build(ones: Collection[Extent], folds: bool) -> GraphModule:
        graph, known = Graph(), Precomputed()
        arguments = write_arguments(graph, model, sample)
        write_checks(graph, arguments, sample, notes, ones)
        inputs = [x.node for x in arguments.values()]
        outputs = copy_varying(program, graph, inputs, known)
        graph.output(pytree.tree_map(outputs.__getitem__, notes.outputs))
        remove_idle_nodes(graph)
        found = fuser.recognise(graph, known)
        if folds:
            fold(graph, known, lambda node, scale: node not in found or found[node].allows(scale))
        modules = fuser.fuse(graph, known, found) | dict(program.graph_module.named_children())
        return assembled(graph, known, modules, inputs[0], sample.tensors[0])

    # A batch of one and an image of one pixel are admitted if the model is seen to agree on them.
    trials = {}
    for extent in EXTENTS:
        with suppress(Exception):
            one = sample.resized(extent, 1)
            trials[extent] = one, one.outputs(model)
    for folds in True, False:  # Folding changes the rounding, and so perhaps an argmax.
        module = build(trials, folds)
        ones = [extent for extent, trial in trials.items() if mismatch(module, *trial) is None]
        yield module if len(ones) == len(trials) else build(ones, folds)


def _record(model: torch.nn.Module, sample: Sample, name: str) -> tuple[ExportedProgram, Notes]:
    """`capture`, with a refusal that names the module or the tensor that stands in its way."""
    before = _tensors(model, name)
    try:
        program, notes = capture(model, sample)
    except Exception as error:
        names = {id(module): key for key, module in model.named_modules(prefix=name)}
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        running = [frame.f_locals.get("self") for frame in frames]
        culprit = [model, *[module for module in running if id(module) in names]][-1]
        # The hosts' assertions have no message.
        line = traceback.extract_tb(error.__traceback__)[-1].line
        reason = str(error).strip().partition("\n")[0] or f"{type(error).__name__} in `{line}`"
        raise TypeError(
            f"{names[id(culprit)]} ({type(culprit).__name__}) cannot be exported, because "
            f"torch.export cannot follow it: {reason}"
        ) from error

    # A graph has no memory of its last call: it may not read a tensor that a call changes.
    keys = {id(tensor): key for key, tensor in before.items()}
    after = _tensors(model, name)
    written = set().union(*map(changed_by, program.graph.nodes))
    for node, tensor in state_of(program).items():
        key = keys.get(id(tensor))
        if node in written or (key is not None and node.users and after.get(key) is not tensor):
            raise TypeError(
                f"{key or 'a tensor that the model holds'} changes in each call, in eval mode "
                "too; make it an argument and an output"
            )
    return program, notes


def _tensors(model: torch.nn.Module, name: str) -> dict[str, torch.Tensor]:
    """Parameters, buffers and plain attributes."""
    return {
        f"{prefix}.{key}": value
        for prefix, module in model.named_modules(prefix=name)
        for key, value in (vars(module) | own_parameters(module) | own_buffers(module)).items()
        if isinstance(value, torch.Tensor)
    }
