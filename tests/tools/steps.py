import torch


class Steps(torch.nn.Module):
    """A model whose `forward` is any function of its parts."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.steps = forward
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs):
        return self.steps(self, *inputs)


def facts(diagnosis):
    return diagnosis.module, diagnosis.off_centre, diagnosis.sizes
