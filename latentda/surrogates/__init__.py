"""Fitted surrogates in plain torch, and the model folder that stores them."""
