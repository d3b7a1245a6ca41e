"""Where programs written for Taichi look for the classes of its trees."""

import sys

from sparsefield.fields.nodes import FieldsBuilder

__all__ = ["FieldsBuilder", "SNodeTree"]

# What `FieldsBuilder.finalize` returns.
SNodeTree = FieldsBuilder
fields_builder = snode_tree = sys.modules[__name__]
