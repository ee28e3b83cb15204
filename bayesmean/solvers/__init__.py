"""Posteriors and likelihoods at given hyperparameters: dense, state space and knot space."""
