"""Places beyond 2**31, where numpy 1's default integers overflow on Windows."""

import pytest

from filtra_escnn._fourier.cpu.blocks import Axis, Images, cut


@pytest.mark.parametrize("batch, rows, channels_last", [(5000, 64, False), (1, 320_000, True)])
def test_each_block_starts_where_the_last_one_ends(batch, rows, channels_last):
    images = Images(256, (rows, 64), channels_last)
    axes = Axis(rows, rows), Axis(64, 64)
    starts = cut(axes, batch, (images, images), 4096, 1, 8, False).blocks.words[:, 1:]
    assert starts.T.tolist() == [list(range(0, 5000 * 2**20, 2**20))] * 2
