"""Accuracy against FLOPs and time, for many settings and their baselines."""

from skimqa.sweep.config import SweepConfig
from skimqa.sweep.run import sweep

__all__ = ["SweepConfig", "sweep"]
