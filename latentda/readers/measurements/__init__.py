"""From tables and datasets of measurements to `Observations`."""
