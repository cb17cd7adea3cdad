"""Calibration: the problem, the methods that solve it, and its intervals and verdicts."""
