"""What training will do to a model: the statistics of its norms, and what it will break."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from ..._hosts import HOST_NAMES
from ..watching import watching
from .actions import Move
from .baseline import Baseline
from .breaks import Search
from .diagnosis import described
from .inputs import Inputs
from .report import Break
from .subject import Subject

Values = dict[str, Tensor]  # By the name of a parameter or a buffer.
NUDGE = 0.2  # How far a parameter is moved, relative to its size.
TINY = 0.005  # A parameter below this, such as a layer scale, is moved as if it were 1.
CHANNEL_DROPOUTS = F.dropout1d, F.dropout2d, F.dropout3d, F.feature_alpha_dropout


def settle_norms(subject: Subject, inputs: Inputs) -> None:
    """Give the norms that have seen no data the statistics of the test images."""
    norms = [part for part in subject.names if _is_fresh_norm(part)]
    for part in norms:
        vars(part)["momentum"] = 1.0
    _pass_in_training(subject, inputs.few(2 if len(inputs.size) == 3 else 8), norms)
    # Any norm but a host's gets one scale for all its channels, and so stays as symmetric as it is.
    ours = (part for part in subject.names if type(part).__module__.startswith(HOST_NAMES))
    sound = {inner for part in ours for inner in (part, *part.children())}
    for part in (part for part in norms if part not in sound):
        buffers = dict(part.named_buffers(recurse=False))
        for name in (name for name in buffers if "running_var" in name):
            mean = buffers.get(name.replace("_var", "_mean"), buffers[name] * 0)
            buffers[name].fill_(buffers[name].mean() + mean.square().mean())
            mean.zero_()


def _is_fresh_norm(part: Module) -> bool:
    variances = [x for name, x in part.named_buffers(recurse=False) if "running_var" in name]
    return bool(variances) and all(not is_lazy(x) and (x == 1).all() for x in variances)


def _pass_in_training(subject: Subject, inputs: Inputs, parts: Iterable[Module]) -> None:
    if not (modes := {part: part.training for part in parts}):
        return
    for part in modes:
        part.training = True
    try:
        subject(inputs)
        failure = None
    except Exception as error:  # It may want labels.
        failure = error
    for part, mode in modes.items():
        part.training = mode
    if failure is not None:
        subject(inputs)  # This raises a fault that is not training's alone.
        _warn_untried("what training does to the buffers", failure)


def _warn_untried(what: str, error: Exception) -> None:
    warnings.warn(f"{what} could not be checked, as the model raised {error!r}", stacklevel=2)


@torch.no_grad()
def faults_to_come(search: Search, moves: list[Move]) -> Iterator[str]:
    """A sentence on each way in which training will break a symmetry that holds now."""
    subject, inputs = search.subject, search.inputs
    if not isinstance(model := subject.model, Module) or not moves:
        return

    def breaks() -> tuple[Break, ...] | None:
        """None if the trial shows nothing, since the output no longer depends on the input."""
        if (baseline := Baseline(subject, inputs)).constant == list(search.outputs):
            return None
        errors = (error for move in moves for error in baseline.errors(move, search.outputs))
        if all(error <= search.tolerance for error in errors):
            return ()
        return described(trial := replace(search), trial.breaks())

    with _ChannelDropout() as dropout, watching(model):  # It runs no compiled code.
        subject(inputs.few())
        dropped = breaks() if dropout.has_run else None
    if dropped:
        places = " ".join(each.message for each in dropped)
        yield f"equivariance holds in eval mode, and dropout will break it in training. {places}"
    if fragile := _fragile(model, _steps(subject, model, inputs), breaks):
        places = " ".join(dict.fromkeys(x.message for each in fragile.values() for x in each))
        names = ", ".join(fragile)
        yield f"equivariance holds now, and will break once training moves {names}. {places}"


class _ChannelDropout(TorchFunctionMode):
    """Dropout of whole channels acts even in eval mode, by giving each a factor of its own."""

    has_run = False

    def __torch_function__(
        self, function: Callable, types: tuple, given: tuple = (), named: dict | None = None
    ) -> object:
        if function not in CHANNEL_DROPOUTS or not named or not named["p"]:
            return function(*given, **named or {})
        self.has_run, x = True, given[0]
        return x * torch.linspace(0.5, 1.5, x.shape[1]).to(x).view(-1, *[1] * (x.dim() - 2))


def _fragile(
    model: Module, steps: list[Values], breaks: Callable[[], tuple[Break, ...] | None]
) -> dict[str, tuple[Break, ...]]:
    """The tensors whose steps make breaks. By halving, so that a sound model needs one trial."""
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())

    def put(values: Values) -> None:
        for name, value in values.items():
            tensors[name].copy_(value)
        model.train()  # A stock layer expands its filter on the way back to eval mode.
        model.eval()

    if not (trained := {name: value for step in steps for name, value in step.items()}):
        return {}
    present, found = {name: tensors[name].clone() for name in trained}, None
    put(trained)
    try:
        found = breaks()
    except Exception as error:  # A value may be out of its parameter's range.
        if len(steps) == 1:
            _warn_untried(f"what training does to {', '.join(trained)}", error)
    put(present)
    if len(steps) == 1 or found == ():
        return dict.fromkeys(trained, found) if found else {}
    half = len(steps) // 2
    return _fragile(model, steps[:half], breaks) | _fragile(model, steps[half:], breaks)


def _steps(subject: Subject, model: Module, inputs: Inputs) -> list[Values]:
    """A parameter grows at random. A module's buffers go where a pass in training takes them."""
    steps: dict[str, Values] = defaultdict(dict)
    random = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.requires_grad and not is_lazy(weight):
            noise = torch.randn(weight.shape, generator=random, device="cpu").to(weight)
            size = mean if (mean := weight.abs().mean()) > TINY else 1
            steps[name][name] = weight + noise.copysign(weight) * NUDGE * size
    before = {name: x.clone() for name, x in model.named_buffers() if not is_lazy(x)}
    owners = {name: name.rpartition(".")[0] for name in before}
    others = replace(inputs.few(), seed=inputs.seed + 1)
    _pass_in_training(subject, others, map(model.get_submodule, owners.values()))
    for name, x in model.named_buffers():
        is_kept = name in before and x.is_floating_point() and x.shape == before[name].shape
        if is_kept and not torch.equal(x, before[name]):
            steps[owners[name]][name] = x.clone()
            x.copy_(before[name])
    return list(steps.values())
