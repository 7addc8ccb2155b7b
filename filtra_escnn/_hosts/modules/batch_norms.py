"""The norms for fields of any kind. Their statistics carry no gradient, as in the hosts."""

import torch
from torch import Tensor

from ..._basis.basis import without_autocast
from ..protocols import Representation, Space
from .channels import Channels, attribute, attribute_name, by_name, by_size, like, mixed, sizes_of
from .module_types import Key, Norm


def norm_batch_norm(module: Norm, x: Tensor) -> Tensor:
    """`NormBatchNorm` and its induced form, which use the running variance in training too."""
    channels = by_size(module, "{}_indices")
    variances = [attribute(module, "{}_running_var", each.key) for each in channels.sets]
    if module.training:
        share = count_batch(module.num_batches_tracked, module.momentum, x.dtype)
        squares = channels.split(x.detach().square().mean(_pixels(x, 2))[None])
        for i, each in enumerate(channels.sets):
            subfields = each.size // sizes_of(each.key)[1]
            track(variances[i], squares[i].mean(2) * _unbiasing(x, subfields), share)
    scales = [_scale(module, each.key, variances[i]) for i, each in enumerate(channels.sets)]
    scale = _over_pixels(channels.spread(scales)[0], x)
    # The hosts keep a copy for the backward pass, so their callers may overwrite the input.
    return like(x, (x.clone() if scale.requires_grad else x) * scale)


def iid_batch_norm(module: Norm, x: Tensor) -> Tensor:
    channels = by_name(module, dict(module._sizes), "{}_indices")
    if module.training:
        share = count_batch(module.num_batches_tracked, module.momentum, x.dtype)
    if module.training or not module.track_running_stats:
        own_variances, own_means = (
            channels.split(values[None]) for values in _moments(x, 2, correction=1)
        )
    means, scales, biases = [], [], []
    for i, (name, fields, size) in enumerate(channels.sets):
        variance = attribute(module, "{}_running_var", name)
        if has_trivial := module._has_trivial[name]:
            mean = attribute(module, "{}_running_mean", name)
        else:
            mean = variance.new_zeros(fields, size)
        if module.training or not module.track_running_stats:
            running_mean, running_variance = mean, variance
            variance = own_variances[i][0].mean(1, keepdim=True)
            if has_trivial:
                mean = _times(own_means[i][0], attribute(module, "{}_avg", name).T)
            if module.track_running_stats:
                track(running_variance, variance, share)
                if has_trivial:
                    track(running_mean, mean, share)
        means.append(mean)
        scales.append(_scale(module, name, variance).expand(fields, size))
        if module.affine and has_trivial:
            biases.append(_invariant_bias(module, name))
        else:
            biases.append(torch.zeros_like(mean) if has_trivial else mean)
    return _affine(channels, x, means, scales, biases)


def field_norm(module: Norm, x: Tensor) -> Tensor:
    """`FieldNorm`, of escnn's forks, which normalises each field at each pixel."""
    channels = by_name(module, dict(module._sizes), "{}_indices")
    parts = []
    for (name, _, _), fields in zip(channels.sets, channels.split(x), strict=True):
        if has_trivial := module._has_trivial[name]:
            with without_autocast(x):  # The scale would magnify a rounded mean's error.
                fields = fields - _change_basis(module, "{}_avg", str(name), fields.detach())
        scale = (fields.detach().square().mean(2, keepdim=True) + module.eps).rsqrt()
        if module.affine:
            scale = scale * _over_pixels(attribute(module, "{}_weight", name), x)
        fields = fields * scale
        if module.affine and has_trivial:
            fields = fields + _over_pixels(_invariant_bias(module, name), x)
        parts.append(fields)
    return like(x, channels.join(parts))


def irrep_batch_norm(module: Norm, x: Tensor) -> Tensor:
    """`GNormBatchNorm`, which normalises each irrep within a field."""
    channels = by_name(module, dict(module._sizes), "{}_indices")
    representations = {field.name: field for field in module.in_type.representations}
    tracking = getattr(module, "track_running_stats", True)  # Only escnn's forks have the option.
    if module.training:
        share = count_batch(module.num_batches_tracked, module.momentum, x.dtype)
    parts = []
    for each, fields in zip(channels.sets, channels.split(x), strict=True):
        name = str(each.key)
        fields = _change_basis(module, "{}_change_of_basis_inv", name, fields)
        to_channels = attribute(module, "vars_propagator_{}", name).T
        trivial = _trivial_rows(representations[name], module.in_type.gspace, to_channels)
        mean, variance = (attribute(module, f"{{}}_running_{of}", name) for of in ("mean", "var"))
        if module.training or not tracking:
            running_mean, running_variance = mean, variance
            own_variance, own_mean = _moments(fields, 3, correction=0)
            mean = _times(own_mean, trivial.T)
            squares = own_variance + (own_mean - _times(mean, trivial)).square()
            aggregator = attribute(module, "vars_aggregator_{}", name)
            variance = _times(squares, aggregator) * _unbiasing(x)
            if tracking:
                track(running_mean, mean, share)
                track(running_variance, variance, share)
        scale = _times(_scale(module, name, variance), to_channels)
        fields = (fields - _over_pixels(_times(mean, trivial), x)) * _over_pixels(scale, x)
        if module.affine:
            fields = fields + _over_pixels(_times(attribute(module, "{}_bias", name), trivial), x)
        parts.append(_change_basis(module, "{}_change_of_basis", name, fields))
    return like(x, channels.join(parts))


def _trivial_rows(field: Representation, space: Space, to_channels: Tensor) -> Tensor:
    """Of a matrix with a row for each irrep. The hosts keep this index on the CPU."""
    trivial = space.trivial_repr.irreps[0]
    rows = [to_channels[i : i + 1] for i, irrep in enumerate(field.irreps) if irrep == trivial]
    return torch.cat(rows) if rows else to_channels[:0]


def _change_basis(module: Norm, pattern: str, name: str, fields: Tensor) -> Tensor:
    matrix = getattr(module, attribute_name(pattern, name), None)
    if matrix is None:
        return fields
    return mixed(matrix, fields.to(matrix.dtype))


def _invariant_bias(module: Norm, name: Key) -> Tensor:
    basis = attribute(module, "{}_change_of_basis", name)
    return _times(attribute(module, "{}_bias", name), basis.T)


def _moments(x: Tensor, first: int, correction: int) -> tuple[Tensor, Tensor]:
    """The variance and the mean over the batch and the pixels, whose axes begin at `first`."""
    x, axes = x.detach(), _pixels(x, first)
    if not x.is_cpu or x.dtype.itemsize < 4:  # Half precision could not hold the squares.
        return torch.var_mean(x, axes, correction=correction)
    # On the CPU, `var_mean` is not vectorised: these three passes take a tenth of its time.
    mean = x.mean(axes)
    squares = (x - mean.reshape(*mean.shape, *[1] * (x.ndim - first))).square().sum(axes)
    return squares / (x.numel() // mean.numel() - correction), mean


def _affine(
    channels: Channels, x: Tensor, means: list[Tensor], scales: list[Tensor], biases: list[Tensor]
) -> Tensor:
    mean, scale, bias = (_over_pixels(v, x) for v in channels.spread(means, scales, biases))
    return like(x, torch.addcmul(bias, x - mean, scale))


def count_batch(batches: Tensor, momentum: float | None, dtype: torch.dtype) -> Tensor | float:
    """This batch's share of the running statistics."""
    batches.add_(1)
    if momentum is not None:
        return momentum
    # Some devices have no float64.
    return 1 / batches.to(torch.promote_types(dtype, torch.float32))


def track(running: Tensor, new: Tensor, share: Tensor | float) -> None:
    running.mul_(1 - share).add_(new.reshape(running.shape) * share)


def _scale(module: Norm, key: Key, variance: Tensor) -> Tensor:
    precision = (variance + module.eps).rsqrt()
    return attribute(module, "{}_weight", key) * precision if module.affine else precision


def _unbiasing(x: Tensor, subfields: int = 1) -> float:
    count = x.numel() // x.shape[1] * subfields
    return count / (count - 1) if count > 1 else 1.0


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    """A product of small matrices that autocast and TF32 leave at full precision."""
    return rows * matrix if len(matrix) == 1 else (rows[:, :, None] * matrix).sum(1)


def _pixels(x: Tensor, first: int) -> list[int]:
    return [0, *range(first, x.ndim)]


def _over_pixels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - 2))
