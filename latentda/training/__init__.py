"""Fitting surrogates to snapshots."""
