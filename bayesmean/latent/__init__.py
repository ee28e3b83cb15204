"""Readings that are not Gaussian given their curve, by expectation propagation."""
