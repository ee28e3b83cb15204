"""The likelihood and the posterior at a given theta: on a basis, in state space, densely."""
