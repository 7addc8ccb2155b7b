"""Exported networks against the same networks written in torch.nn, in inference.

python benchmarks/export.py [network ...]
"""

import copy
from functools import partial

import published
import torch
from published import NETWORKS, tensors
from shared import medians, run_sections

import filtra_escnn


class LargestOfEachField(torch.nn.Module):
    def __init__(self, size: int):
        super().__init__()
        self.size = size

    def forward(self, x):
        return x.unflatten(1, (-1, self.size)).amax(2)


def convolution_with(kernel: torch.Tensor, groups: int = 1, **options) -> torch.nn.Conv2d:
    outputs, inputs, *size = kernel.shape
    layer = torch.nn.Conv2d(inputs * groups, outputs, size, groups=groups, bias=False, **options)
    layer.weight.data = kernel
    return layer


def in_torch_nn(module: torch.nn.Module) -> torch.nn.Module:
    """Replace each layer by its twin: `Conv2d`, `BatchNorm2d`, `ReLU`, `MaxPool2d` and so on."""
    kind = type(module).__name__
    if kind == "GroupPooling":
        return LargestOfEachField(module.in_type.representations[0].size)
    if kind.startswith("PointwiseAvgPoolAntialiased"):
        options = {"stride": module.stride, "padding": module.padding}
        return convolution_with(module.filter, groups=module.in_type.size, **options)
    if kind == "DisentangleModule":
        units = torch.eye(module.in_type.size)[:, :, None, None]
        matrix = filtra_escnn.export(module)(units).transpose(0, 1).contiguous()
        return torch.nn.Identity() if matrix.equal(units) else convolution_with(matrix)
    if kind == "SequentialModule":
        return torch.nn.Sequential(*map(in_torch_nn, module.children()))
    if hasattr(module, "evaluate_output_shape"):
        return filtra_escnn.export(module)
    for name, child in module.named_children():
        module.add_module(name, in_torch_nn(child))
    return module


def unet(model, image):
    x, skips = model.stem(image), []
    for pool, block in zip(model.pools, model.down, strict=True):
        skips.append(x)
        x = block(pool(x))
    for upsampling, block in zip(model.upsamplings, model.up, strict=True):
        x = block(torch.cat([upsampling(x), skips.pop()], 1))
    return model.head(x)


def backbone(model, image):
    scales = [model.stem(image)]
    for stage in model.stages:
        scales.append(stage(scales[-1]))
    return scales[1:]


def actor_critic(model, image, action):
    state = model.encoder(image)
    move, grip = model.actor(state).flatten(1).split([2, 1], 1)
    return move, grip, model.critic(torch.cat([state, action[:, :, None, None]], 1)).mean((1, 2, 3))


def classifier(model, image):
    return model.head(model.layers(image).mean((2, 3)))


# Each network's `forward`, for plain tensors.
FORWARDS = {
    published.ResidualUNet: unet,
    published.TransposedUNet: unet,
    published.QuotientUNet: unet,
    published.Encoder: lambda model, image: model.layers(image).flatten(1),
    published.WideResNet: classifier,
    published.NarrowClassifier: classifier,
    published.ContinuousClassifier: classifier,
    published.ConvNeXt: classifier,
    published.Backbone: backbone,
    published.ActorCritic: actor_critic,
    published.FlowAutoencoder: lambda model, flow: flow + model.decoder(model.encoder(flow)),
}


@torch.no_grad()
def measure(name: str) -> None:
    network = NETWORKS[name]
    with filtra_escnn.use_basis("filtra-full"):
        model = network(network.usual_host, network.fields).eval()
    exported = filtra_escnn.export(model, *model.inputs(network.batch, network.size))
    written = partial(FORWARDS[network], in_torch_nn(copy.deepcopy(model)))
    figures = []
    for batch, size in (network.batch, network.size), (1, network.small_size):
        inputs = tensors(model.inputs(batch, size))
        calls = {"exported": partial(exported, *inputs), "written": partial(written, *inputs)}
        outputs = [tensors(call()) for call in calls.values()]
        torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)
        times = medians(calls, 11)
        figures.append(f"{times['written'] / times['exported']:.2f}× on {batch} of {size}×{size}")
    print(f"  {name}: {', '.join(figures)}")


if __name__ == "__main__":
    print("Speed of the exported network over the same one in torch.nn")
    run_sections({name: partial(measure, name) for name in NETWORKS})
