"""Exporting a model by recording what it does with a sample of its input."""

import traceback
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from ..._hosts.modules import HOST_MODULES
from ..._torch import own_buffers, own_parameters
from ..copying import copy_model
from ..references import is_library
from .assembly import assembled, remove_idle_nodes
from .capture import Notes, capture
from .checking import mismatch, reloaded
from .folding import fold
from .fusing import Fuser
from .memory import storages, watch
from .precomputing import Origin, Precomputed, copy_varying, state_of
from .sample import EXTENTS, Extent, Sample
from .signature import write_arguments, write_checks, write_output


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
    for candidate in _candidates(model, sample, name, Fuser(model, name, algorithm)):
        fault = mismatch(candidate, sample, expected)
        # torch.save cannot keep a block, such as one under autocast.
        if not any(isinstance(child, GraphModule) for child in candidate.children()):
            fault = fault or mismatch(reloaded(candidate), sample, expected)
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
        breach = write_checks(graph, arguments, sample, notes, ones)
        inputs = [x.node for x in arguments.values()]
        outputs = copy_varying(program, graph, inputs, known)
        write_output(graph, outputs, program, notes, breach)
        remove_idle_nodes(graph)
        found = fuser.recognise(graph, known)
        if folds:
            fold(graph, known, lambda node, scale: node not in found or found[node].allows(scale))
        modules = fuser.fuse(graph, known, found) | dict(program.graph_module.named_children())
        return assembled(graph, known, modules, inputs[0], sample.tensors[0])

    # A batch of one and an image of one pixel are admitted if the model is seen to agree on them.
    trials = {}
    for extent in EXTENTS:
        with suppress(Exception):  # The model refuses that size, so the result will too.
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
        state = state_of(program)
        changes = watch(program.graph_module, [*state.values(), *sample.tensors])
    except Exception as error:
        names = {id(module): key for key, module in model.named_modules(prefix=name)}
        frames = list(traceback.walk_tb(error.__traceback__))
        running = [frame.f_locals.get("self") for frame, _ in frames]
        users = [step for step in frames if not is_library(step[0].f_globals)]
        culprit = [model, *[module for module in running if id(module) in names]][-1]
        # The hosts' assertions have no message.
        line = traceback.extract_tb(error.__traceback__)[-1].line
        reason = str(error).strip().partition("\n")[0] or f"{type(error).__name__} in `{line}`"
        places = traceback.StackSummary.extract(iter(users[-1:])).format()
        raise TypeError(
            f"{names[id(culprit)]} ({type(culprit).__name__}) cannot be exported, because "
            f"torch.export cannot follow it: {reason}\n{''.join(places)}".strip()
        ) from error

    after, owners = _tensors(model, name), defaultdict(list)
    for key, tensor in before.items():  # The program holds other tensors on the same memory.
        owners[frozenset(storages(tensor))].append(key)
    for (node, tensor), is_changed in zip(state.items(), changes, strict=False):
        keys = owners[frozenset(storages(tensor))]
        node.meta["origin"] = Origin(keys)
        # A graph has no memory of its last call: it may not read a tensor that a call changes.
        replaced = [key for key in keys if before[key] is tensor and after.get(key) is not tensor]
        if is_changed or (replaced and node.users):
            changed = [*replaced, *keys, "a tensor that the model holds"][0]
            raise TypeError(
                f"{changed} changes in each call, in eval mode too; make it an argument and an "
                "output"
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
