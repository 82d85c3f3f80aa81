"""Accuracy, cost and time."""

from skimqa.measure.baselines import RandomBlocks, RandomTowers
from skimqa.measure.evaluation import evaluate
from skimqa.measure.explain import Explanation, explain
from skimqa.measure.flops import Breakdown, audit_flops, count_flops
from skimqa.measure.log import Log
from skimqa.measure.provenance import environment, identity
from skimqa.measure.team import Team
from skimqa.measure.timing import Timed, Timing, clocked, interleaved, time_systems

__all__ = [
    "Breakdown",
    "Explanation",
    "Log",
    "RandomBlocks",
    "RandomTowers",
    "Team",
    "Timed",
    "Timing",
    "audit_flops",
    "clocked",
    "count_flops",
    "environment",
    "evaluate",
    "explain",
    "identity",
    "interleaved",
    "time_systems",
]
