"""What people do with a module. Each use takes one and an input, and returns what they see."""

import contextlib
import copy
import warnings

import torch
from networks import Launches
from support import Plain, run
from torch.autograd import forward_ad
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode


def leaves(module, x):
    return [x, *(p for p in module.parameters() if p.requires_grad)]


def pattern(tensor, phase=0.0):
    """Fixed values of its shape, in its memory format."""
    values = (torch.arange(tensor.numel(), device="cpu") % 17 + phase).cos().view(tensor.shape)
    return torch.empty_like(tensor).copy_(values)


def gradients(module, x, y, **options):
    return torch.autograd.grad(y, leaves(module, x), pattern(y), materialize_grads=True, **options)


def step(module, x, call=run):
    y = call(module, x)
    return y, y.stride(), gradients(module, x, y)


def steps_then_inference(module, x):
    first, second = step(module, x), step(module, 2 * x)
    frozen = step(module.eval(), x)
    with torch.inference_mode():
        y = run(module, x)
    return first, second, frozen, y, y.stride()


def two_calls_and_one_backward_pass(module, x):
    """Of different sizes, so that they may take different routes."""
    small, large = run(module, x[:, :, :4, :4]), run(module, x)
    return gradients(module, x, small.mean() + large.sin().mean())


def in_place(module, x):
    input = x.clone()
    y = run(module, input).mul_(2).relu_()
    return y, input, gradients(module, x, y)


def second_derivatives(module, x):
    first = gradients(module, x, run(module, x).sin(), create_graph=True)
    return gradients(module, x, (first[0] * pattern(x, 1.0)).sum())


def only_the_parameters_need_gradients(module, x):
    y = run(module, x.detach())
    return y, y.requires_grad and torch.autograd.grad(y, leaves(module, x)[1:], pattern(y))


def batched_gradients(module, x):
    y = run(module, x)
    seeds = torch.stack([pattern(y), pattern(y, 1.0)])
    by_vmap = torch.vmap(lambda seed: torch.autograd.grad(y, x, seed, retain_graph=True))(seeds)
    return by_vmap, torch.autograd.grad(y, x, seeds, is_grads_batched=True)


def gradients_one_by_one(module, x):
    y = run(module, x)
    each = [torch.autograd.grad(y, x, pattern(y, i), retain_graph=True)[0] for i in (0.0, 1.0)]
    return (torch.stack(each),), (torch.stack(each),)


def hooked(register):
    """A hook keeps the output of each inner module, and the loss has a penalty on those."""

    def use(module, x):
        kept = []

        def keep(part, inputs, output):
            if isinstance(output, torch.Tensor):
                kept.append(output)

        with contextlib.ExitStack() as stack:
            for handle in register(module, keep):
                stack.enter_context(handle)
            y = run(module, x).relu_()
            with torch.no_grad():
                run(module.eval(), x).relu_()
        return kept, gradients(module, x, y.mean() + sum(t.square().mean() for t in kept))

    return use


def on_each_part(module, hook):
    return [part.register_forward_hook(hook) for part in module.modules()]


def on_all_modules(module, hook):
    return [torch.nn.modules.module.register_module_forward_hook(hook)]


class Keeping(TorchFunctionMode):
    """It keeps what the operators that have kernels of ours return, as a feature extractor does."""

    def __init__(self):
        self.kept = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if function.__name__.startswith(("batch_norm", "max_pool", "avg_pool", "interpolate")):
            self.kept.append(result)
        return result


def function_mode(module, x):
    with Keeping() as mode:
        y = run(module, x).relu_()
    return [t for t in mode.kept if isinstance(t, torch.Tensor)], gradients(module, x, y)


def profiled(module, x):
    with torch.autograd.profiler.profile() as profile:
        result = step(module, x)
    names = {event.name() for event in profile.kineto_results.events()}
    return result, [f"aten::{name}" in names for name in ("batch_norm", "max_pool2d", "avg_pool2d")]


def counting():
    return FlopCounterMode(display=False)


def within(context):
    def use(module, x):
        with context():
            return step(module, x)

    return use


def checkpointed(forward=contextlib.nullcontext, backward=contextlib.nullcontext, reentrant=False):
    def use(module, x):
        with forward():
            y = checkpoint(run, module, x, use_reentrant=reentrant)
        with backward():
            y.backward(pattern(y))
        return y, [leaf.grad for leaf in leaves(module, x)]

    return use


def traced(tracer):
    def use(module, x):
        module._apply(torch.clone)  # torch.jit refuses the indices that some modules hold twice.
        state = copy.deepcopy(module.state_dict())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            graph = tracer(Plain(module), 1 - x.detach())
        module.load_state_dict(state)
        torch.manual_seed(1)
        with torch.jit.optimized_execution(False):
            return in_place_after(graph, module, x)

    return use


def in_place_after(function, module, x):
    y = function(x).relu_()
    return y, gradients(module, x, y)[0]


def untraced(module, x):
    return in_place_after(Plain(module), module, x)


def of_its_state(module):
    """The module as a function of its state and its input, and that state."""
    names = "weight", "bias", "running_mean", "running_var", "num_batches_tracked"
    state = {k: v for k, v in Plain(module).state_dict().items() if k.endswith(names)}
    return lambda state, x: functional_call(Plain(module), state, (x,)), state


def ensemble(module, x):
    function, state = of_its_state(module)
    states = {name: torch.stack([value, 2 * value]) for name, value in state.items()}
    inputs = torch.cat([x, 1 - x]).unflatten(0, (2, -1))  # In the memory format of x.
    y = torch.vmap(function, randomness="same")(states, inputs).relu_()
    return y, states, gradients(module, x, y)[0]


def one_member_at_a_time(module, x):
    function, state = of_its_state(module)
    states, outputs = [{name: i * value for name, value in state.items()} for i in (1, 2)], []
    for own, input in zip(states, (x, 1 - x), strict=True):
        torch.manual_seed(1)
        outputs.append(function(own, input))
    y = torch.stack(outputs).relu_()
    states = {name: torch.stack([own[name] for own in states]) for name in state}
    return y, states, gradients(module, x, y)[0]


def func_grad(module, x):
    function, state = of_its_state(module)

    def loss(x):
        y = function({name: value.clone() for name, value in state.items()}, x)
        return (y * pattern(y)).sum()

    return torch.func.grad(loss)(x)


def autograd_grad(module, x):
    return step(copy.deepcopy(module), x)[2][0]


def forward_mode(module, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(run(module, forward_ad.make_dual(x, pattern(x)))))


# Where nothing is watching, so that large inputs go to our kernels.
UNWATCHED = {
    "steps, then inference": steps_then_inference,
    "two calls": two_calls_and_one_backward_pass,
    "in place": in_place,
    "second derivatives": second_derivatives,
    "frozen input": only_the_parameters_need_gradients,
    "batched gradients": batched_gradients,
    "reentrant checkpoint": checkpointed(reentrant=True),
    "autocast": within(lambda: torch.autocast("cpu")),
}
HOOKED = {"hooks": hooked(on_each_part), "a hook for all modules": hooked(on_all_modules)}
WATCHED = {
    "function mode": function_mode,
    "dispatch mode": within(Launches),
    "default device": within(lambda: torch.device("meta")),
    "profiler": profiled,
    "checkpoint": checkpointed(),
    "checkpoint, forward pass watched": checkpointed(forward=counting),
    "checkpoint, backward pass watched": checkpointed(backward=counting),
    "jit.trace": traced(lambda call, x: torch.jit.trace(call, x, check_trace=False)),
    "make_fx": traced(lambda call, x: make_fx(call)(x)),
    "vmap": ensemble,
    "func.grad": func_grad,
    "forward mode": forward_mode,
}
USES = UNWATCHED | HOOKED | WATCHED
# The hosts' own code cannot always do these, so it is given a plain way to the same results.
PLAINLY = {
    "batched gradients": gradients_one_by_one,
    "default device": step,
    "jit.trace": untraced,
    "make_fx": untraced,
    "vmap": one_member_at_a_time,
    "func.grad": autograd_grad,
}
