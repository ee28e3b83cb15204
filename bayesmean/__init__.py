"""The mean of many noisy curves, with a band you can trust."""

from importlib import import_module
from types import ModuleType

from bayesmean import datasets, effects
from bayesmean._runtime import show_progress
from bayesmean.data import DataWarning, nonlinear, smooth
from bayesmean.estimation.newton import ConvergenceError
from bayesmean.fitting import fit
from bayesmean.loading import load
from bayesmean.model.kernels import kernel
from bayesmean.results.estimate import Contrast, Contrasts, Estimate
from bayesmean.results.fit import Fit
from bayesmean.results.idata import band, p_value, stretches
from bayesmean.results.plotting import plot_band
from bayesmean.results.singles.curves import SingleCurves
from bayesmean.results.two_stage import TwoStage
from bayesmean.staging import two_stage
from bayesmean.study.rates import minimax_rate, phase_boundary
from bayesmean.study.simulation import simulate, true_mean

__all__ = [
    "Contrast",
    "Contrasts",
    "ConvergenceError",
    "DataWarning",
    "Estimate",
    "Fit",
    "SingleCurves",
    "TwoStage",
    "band",
    "datasets",
    "effects",
    "fit",
    "kernel",
    "load",
    "minimax_rate",
    "nonlinear",
    "p_value",
    "phase_boundary",
    "plot_band",
    "show_progress",
    "simulate",
    "smooth",
    "stretches",
    "true_mean",
    "two_stage",
]


def __getattr__(name: str) -> ModuleType:
    """Load `bayesmean.pymc` on first use, because importing PyMC takes seconds."""
    if name == "pymc":
        return import_module("bayesmean.pymc")
    raise AttributeError(f"module 'bayesmean' has no attribute {name!r}")
