"""From users' readings to batched operators on a model."""
