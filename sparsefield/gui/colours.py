"""Colours as 0xRRGGBB."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.tools.pixels import numbers
from sparsefield.values.entries import PLAIN


def hex_to_rgb(color: Any) -> tuple[Any, Any, Any]:
    """Red, green and blue from 0 to 1, of an integer 0xRRGGBB or an array of them."""
    return (color >> 16 & 255) / 255, (color >> 8 & 255) / 255, (color & 255) / 255


def rgb_to_hex(c: Any) -> Any:
    """0xRRGGBB from red, green and blue, each a number from 0 to 1 or an array of them."""
    channels = c[0], c[1], c[2]
    if PLAIN.issuperset(map(type, channels)):
        red, green, blue = (int(min(part * 255.0, 255)) if part > 0 else 0 for part in channels)
        return np.int32(red << 16 | green << 8 | blue)
    reds, greens, blues = (np.fmin(np.fmax(np.asarray(p) * 255.0, 0), 255).astype(np.int32) for p in channels)
    return reds << 16 | greens << 8 | blues


def packed(color: Any, count: int) -> np.ndarray:
    """One colour, or one for each of `count` shapes, as a row of integers."""
    array = numbers(color, "color")
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"color must be one integer 0xRRGGBB or {count} of them, not an array of shape {array.shape}; "
            "rgb_to_hex converts red, green and blue"
        )
    return array.astype(np.uint32).reshape(-1)


def from_palette(palette: Any, indices: Any, count: int) -> np.ndarray:
    if palette is None or indices is None:
        raise ValueError("palette and palette_indices must be given together")
    colours, chosen = packed(palette, len(palette)), numbers(indices, "palette_indices")
    if chosen.shape != (count,):
        raise ValueError(f"palette_indices must have the shape ({count},), not {chosen.shape}")
    if count and not 0 <= chosen.min() <= chosen.max() < len(colours):
        found = f"from {chosen.min()} to {chosen.max()}"
        raise IndexError(f"palette_indices run {found}, and the palette has {len(colours)} colours")
    return np.take(colours, chosen.astype(np.intp))
