"""Simulators, sampling designs and the campaigns that run them."""
