"""`GUI`: a window for 2-D pictures, drawn by compiled routines, so that it needs no graphics driver."""

from sparsefield.gui.colours import hex_to_rgb, rgb_to_hex
from sparsefield.gui.window import GUI

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]
