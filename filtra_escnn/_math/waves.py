"""Random images made of plane waves, which can be sampled exactly at any angle."""

import numpy as np
from numpy.typing import DTypeLike

WAVES_PER_IMAGE = 32


class PlaneWaves:
    """A batch of images that look like white noise blurred by `sigma` pixels, of unit variance."""

    def __init__(self, samples: int, channels: int, sigma: float, seed: int) -> None:
        random = np.random.default_rng(seed)
        shape = samples, WAVES_PER_IMAGE
        # ‖ω‖ of a normal ω, drawn below π, where the grid can still carry it at every angle.
        below_pi = -np.expm1(-((np.pi * sigma) ** 2))
        lengths = np.sqrt(-np.log1p(-below_pi * random.random(shape))) / sigma
        angles = random.uniform(0, 2 * np.pi, shape)
        self.frequencies = np.stack([lengths * np.cos(angles), lengths * np.sin(angles)], axis=2)
        self.amplitudes = random.normal(size=(samples, channels, 2 * WAVES_PER_IMAGE))
        self.amplitudes /= np.sqrt(WAVES_PER_IMAGE)

    def sample(self, grid: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The images on a grid [height, width, 2], turned or not: [samples, channels, *sides].

        A wave there is a function of the row times a function of the column.
        """
        rows, columns = grid[:, 0], grid[0] - grid[0, 0]
        images = np.empty((*self.amplitudes.shape[:2], *grid.shape[:2]), dtype)
        for image, amplitudes, waves in zip(images, self.amplitudes, self.frequencies, strict=True):
            of_cos, of_sin = np.split(amplitudes[:, None], 2, axis=2)
            down = (of_cos - 1j * of_sin) * np.exp(1j * (rows @ waves.T))
            across = np.exp(-1j * (columns @ waves.T))
            image[:] = down.view(float) @ across.view(float).T  # The real part of the product.
        return images


def pixel_positions(height: int, width: int) -> np.ndarray:
    """The (x, y) of each pixel from the image's centre, with y upwards: [height, width, 2]."""
    x, y = np.arange(width) - (width - 1) / 2, (height - 1) / 2 - np.arange(height)
    return np.stack(np.meshgrid(x, y), axis=2)


def transform_image(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """x → image(g⁻¹x) on the last two axes, for a g that maps the grid to itself."""
    (a, b), (c, d) = np.round(matrix)
    if a != 0:
        return image[..., :: int(d), :: int(a)]
    return image.swapaxes(-1, -2)[..., :: -int(c), :: -int(b)]
