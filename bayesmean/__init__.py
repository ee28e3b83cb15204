"""The mean of many noisy curves, with a band you can trust."""
