"""Choosing the variances, the smoothing and the knots."""
