"""The simulators that a campaign can run, a module each."""
