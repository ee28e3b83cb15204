"""From a posterior at fitted hyperparameters to a band that holds the truth."""
