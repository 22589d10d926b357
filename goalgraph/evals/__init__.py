"""Evaluations: run a goal on cases whose right outcome is known, and score the runs."""

from goalgraph.evals.cases import Case
from goalgraph.evals.report import Report
from goalgraph.evals.running import aevaluate, evaluate

__all__ = ["Case", "Report", "aevaluate", "evaluate"]
