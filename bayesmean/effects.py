"""Curve effects: how single curves depart from the mean. Add them with ``+``."""

from bayesmean.model.effects import CurveEffect, Matern, Polynomial, Spline

__all__ = ["CurveEffect", "Matern", "Polynomial", "Spline"]
