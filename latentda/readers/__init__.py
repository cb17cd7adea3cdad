"""Users' files, read into snapshots, observations and parameter tables."""
