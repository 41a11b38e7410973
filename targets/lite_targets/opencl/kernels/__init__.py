"""The kernel generators. Importing each module registers its rules."""

from lite_targets.opencl.kernels import contractions, data_movement, reductions
from lite_targets.opencl.kernels.rules import RULES, get_unsupported_reason

__all__ = ["RULES", "contractions", "data_movement", "get_unsupported_reason", "reductions"]
