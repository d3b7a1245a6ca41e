"""The derivative of each function that passes the door, under the name that the function gives."""

from sparsefield.ad.rules import arrays, fields, lending
from sparsefield.ad.rules.table import READS, RULES, Call, without_rule

__all__ = ["READS", "RULES", "Call", "arrays", "fields", "lending", "without_rule"]
