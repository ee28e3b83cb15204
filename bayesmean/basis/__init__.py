"""Finite bases for the spline prior, and where their knots go."""
