"""Single curves: their trajectories, their residuals and how they vary."""
