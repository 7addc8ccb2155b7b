"""Random images and volumes made of plane waves, which can be sampled exactly at any angle."""

import numpy as np
from numpy.typing import DTypeLike

WAVES_PER_IMAGE = 32


class PlaneWaves:
    """A batch of images that look like white noise blurred by `sigma` pixels, of unit variance."""

    def __init__(
        self, samples: int, channels: int, sigma: float, seed: int, dimensions: int = 2
    ) -> None:
        random = np.random.default_rng(seed)
        shape = samples, WAVES_PER_IMAGE
        # ‖ω‖ of a normal ω, drawn below π, where the grid can still carry it at every angle.
        below_pi = -np.expm1(-((np.pi * sigma) ** 2))
        lengths = np.sqrt(-np.log1p(-below_pi * random.random(shape))) / sigma
        angles = random.uniform(0, 2 * np.pi, shape)
        self.frequencies = np.stack([lengths * np.cos(angles), lengths * np.sin(angles)], axis=2)
        self.amplitudes = random.normal(size=(samples, channels, 2 * WAVES_PER_IMAGE))
        self.amplitudes /= np.sqrt(WAVES_PER_IMAGE)
        further = random.normal(size=(*shape, dimensions - 2)) / (np.sqrt(2) * sigma)
        self.frequencies = np.concatenate([self.frequencies, further], axis=2)
        excess = np.linalg.norm(self.frequencies, axis=2, keepdims=True) / np.pi
        self.frequencies /= np.maximum(excess, 1)

    def sample(self, grid: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The images on a grid [*sides, dimensions], turned or not: [samples, channels, *sides].

        A wave there is a function of the row times a function of the column.
        """
        lines = grid.reshape(-1, *grid.shape[-2:])
        rows, columns = lines[:, 0], lines[0] - lines[0, 0]
        images = np.empty((*self.amplitudes.shape[:2], *lines.shape[:2]), dtype)
        for image, amplitudes, waves in zip(images, self.amplitudes, self.frequencies, strict=True):
            of_cos, of_sin = np.split(amplitudes[:, None], 2, axis=2)
            down = (of_cos - 1j * of_sin) * np.exp(1j * (rows @ waves.T))
            across = np.exp(-1j * (columns @ waves.T))
            image[:] = down.view(float) @ across.view(float).T  # The real part of the product.
        return images.reshape(*images.shape[:2], *grid.shape[:-1])


def axis_directions(dimensions: int) -> np.ndarray:
    """x grows with the last index of an image, and y and z fall with those before it."""
    return np.where(np.arange(dimensions), -1, 1)


def pixel_positions(*sides: int) -> np.ndarray:
    """The (x, y) or (x, y, z) of each pixel from the image's centre: [*sides, dimensions]."""
    offsets = np.moveaxis(np.indices(sides), 0, -1) - (np.array(sides) - 1) / 2
    return offsets[..., ::-1] * axis_directions(len(sides))


def in_dimensions(dimensions: int, matrices: np.ndarray) -> np.ndarray:
    """Their action on that many axes. They leave alone the axes that they lack."""
    resized = np.zeros((*matrices.shape[:-2], dimensions, dimensions)) + np.eye(dimensions)
    shared = np.s_[..., : (count := min(dimensions, matrices.shape[-1])), :count]
    resized[shared] = matrices[shared]
    return resized


def transform_image(batch: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """x → image(g⁻¹x) for [samples, channels, *sides], and a g that maps the grid to itself."""
    if batch.size == len(batch) * batch.shape[1]:
        return batch
    directions = axis_directions(dimensions := batch.ndim - 2)
    exact = np.round(in_dimensions(dimensions, matrix))
    on_indices = (exact * np.outer(directions, directions))[::-1, ::-1]
    if not on_indices.any(axis=1).all():
        raise ValueError(
            f"the group turns an image of shape {batch.shape} out of its plane; keep the depth, "
            "or pass a field type of a group about the z axis"
        )
    moved = batch.transpose(0, 1, *(2 + np.abs(on_indices).argmax(axis=1)))
    return np.flip(moved, tuple(2 + np.flatnonzero(on_indices.sum(axis=1) < 0)))
