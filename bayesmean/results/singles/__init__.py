"""The methods of a fit for single curves: predicting them, and checking the fit against them."""
