"""Kernel size, stride, padding and dilation: checking them once, and the shapes that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._checks import require_one_of, whole_number

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
_COMMON = "kernel_size", "stride", "padding", "dilation", "groups"
ORDINARY, TRANSPOSED = (*_COMMON, "padding_mode"), (*_COMMON, "output_padding")
ATTRIBUTES = frozenset(ORDINARY + TRANSPOSED)


@dataclass(frozen=True)
class Geometry:
    """Each tuple has one entry per axis. The defaults, with no axes, are a linear layer's."""

    kernel_size: int = 1
    dilation: int = 1
    groups: int = 1
    stride: tuple[int, ...] = ()
    before: tuple[int, ...] = ()  # The padding at the start of an axis,
    after: tuple[int, ...] = ()  # and at its end.
    padding_mode: str = "zeros"
    output_padding: tuple[int, ...] | None = None  # None unless the layer is transposed.

    @classmethod
    def of(cls, given: Mapping[str, object], dimensions: int) -> "Geometry":
        """From a host's arguments, or its layer's attributes. `output_padding` means transposed."""
        if dimensions == 0:
            return cls()
        size, dilation = (
            _square(name, given[name], dimensions) for name in ("kernel_size", "dilation")
        )
        stride = _per_axis("stride", given["stride"], dimensions, 1)
        groups = whole_number("groups", given["groups"], 1)
        padding = given["padding"]
        if isinstance(padding, str) and "output_padding" not in given:
            require_one_of("padding", padding, ("same", "valid"))
            if padding == "same" and max(stride) > 1:
                raise ValueError(
                    f"padding='same' needs stride=1, not stride={given['stride']}; use a number"
                )
            total = dilation * (size - 1) if padding == "same" else 0
            before, after = (total // 2,) * dimensions, (total - total // 2,) * dimensions
        else:
            before = after = _per_axis("padding", padding, dimensions, 0)
        if "output_padding" not in given:
            require_one_of("padding_mode", given["padding_mode"], PADDING_MODES)
            return cls(size, dilation, groups, stride, before, after, str(given["padding_mode"]))
        extra = _per_axis("output_padding", given["output_padding"], dimensions, 0)
        if any(amount >= max(step, dilation) for amount, step in zip(extra, stride, strict=True)):
            raise ValueError(
                f"output_padding={given['output_padding']} is too large; use less than the stride "
                "or the dilation"
            )
        return cls(size, dilation, groups, stride, before, after, output_padding=extra)

    def require_even_padding(self) -> None:
        """Not part of `of`, since models that were pickled in format 1 may have such a padding."""
        if self.before != self.after:
            raise ValueError(
                f"padding='same' at kernel_size={self.kernel_size} would pad one side more, which "
                f"is not equivariant; use padding={self.before[0]} or padding={self.after[0]}, "
                "or an odd kernel"
            )

    @property
    def dimensions(self) -> int:
        return len(self.stride)

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    @property
    def margins(self) -> tuple[int, ...]:
        """The padding as `torch.nn.functional.pad` takes it."""
        return sum(zip(self.before[::-1], self.after[::-1], strict=True), ())

    @property
    def pads_first(self) -> bool:
        """A convolution can add zeros itself, as many at each end. All else is added before it."""
        return self.padding_mode != "zeros" or self.before != self.after

    @property
    def inner_padding(self) -> tuple[int, ...]:
        return (0,) * self.dimensions if self.pads_first else self.before

    def inner_size(self, size: Sequence[int]) -> tuple[int, ...]:
        """The size of an input as the convolution itself gets it."""
        axes = zip(size, self.before, self.after, strict=True)
        return tuple(n + a + b for n, a, b in axes) if self.pads_first else tuple(size)

    def output_size(self, size: Sequence[int]) -> tuple[int, ...]:
        axes = zip(size, self.before, self.after, self.stride, strict=True)
        if self.output_padding is None:
            return tuple((n + a + b - self.span) // step + 1 for n, a, b, step in axes)
        return tuple(
            (n - 1) * step - a - b + self.span + extra
            for (n, a, b, step), extra in zip(axes, self.output_padding, strict=True)
        )

    def leftover(self, size: Sequence[int]) -> tuple[int, ...]:
        """How many more pixels each axis has at its end than at its start. 0 means centred."""
        if self.output_padding is not None:
            return self.output_padding
        axes = zip(size, self.before, self.after, self.stride, strict=True)
        return tuple((n + a + b - self.span) % step for n, a, b, step in axes)


def _per_axis(argument: str, value: object, dimensions: int, least: int) -> tuple[int, ...]:
    entries = value if isinstance(value, tuple | list) else [value] * dimensions
    if len(entries) != dimensions:
        raise ValueError(
            f"{argument}={value!r} has {len(entries)} entries; use a number, or one for each of "
            f"the {dimensions} axes"
        )
    return tuple(whole_number(argument, entry, least) for entry in entries)


def _square(argument: str, value: object, dimensions: int) -> int:
    first, *others = _per_axis(argument, value, dimensions, 1)
    if any(other != first for other in others):
        raise ValueError(f"{argument}={value!r} could not be rotated; use one number for all axes")
    return first
