"""The mathematics: priors, curve effects and hyperpriors, with no algorithm."""
