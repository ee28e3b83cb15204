"""The likelihood and the posterior at given hyperparameters: on a basis, in state space, densely."""
