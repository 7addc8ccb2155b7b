"""Random images made of plane waves, which can be sampled exactly at any angle."""

import numpy as np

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

    def sample(self, points: np.ndarray) -> np.ndarray:
        """The images at points of shape [height, width, 2]: [samples, channels, height, width]."""
        phases = self.frequencies @ points.reshape(-1, 2).T
        values = self.amplitudes @ np.concatenate([np.cos(phases), np.sin(phases)], axis=1)
        return values.reshape(*values.shape[:2], *points.shape[:2])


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
