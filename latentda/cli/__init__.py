"""The Hydra applications."""
