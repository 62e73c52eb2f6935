"""Windows and tiles on the card, real or emulated, give the bits of the CPU."""

import pytest
from gpu.arrays import normal, on
from oracle import assert_same


@pytest.mark.parametrize(
    "source",
    [
        "conv_transpose1d(conv1d(x, w, padding=1), w, stride=2)",
        "avg_pool1d(max_pool1d(x, 3, 1, 1), 2, ceil_mode=True)",
        "conv1d(x[:, :1], w[:1, :1, :1])",
        "attention(x, x, x, causal=True)",
    ],
)
def test_a_layer(card, monkeypatch, source):
    x, w = normal(2, 3, 5), normal(3, 3, 2)
    monkeypatch.setattr(type(card), "tile_side", 4)
    assert_same(on("gpu", source, x=x, w=w), on("cpu", source, x=x, w=w))
