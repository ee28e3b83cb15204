"""Long curves on one grid, in state space: the same model, at a cost linear in their length."""
