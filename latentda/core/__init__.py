"""The types that every other layer speaks: domains, snapshots, observations and parameters."""
