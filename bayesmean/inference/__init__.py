"""Choosing the hyperparameters and the knots, and calibrating the bands."""
