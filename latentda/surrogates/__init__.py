"""Predictors in plain torch, from parameters and time to outputs."""
