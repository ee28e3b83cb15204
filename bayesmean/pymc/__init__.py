"""Pieces for your own PyMC models: the kernel (10), a latent mean and latent curve effects."""

from bayesmean.pymc.covariance import SplineKernel
from bayesmean.pymc.latent_effect import LatentEffect, effect_prior
from bayesmean.pymc.latent_spline import LatentSpline, spline_prior

__all__ = ["LatentEffect", "LatentSpline", "SplineKernel", "effect_prior", "spline_prior"]
