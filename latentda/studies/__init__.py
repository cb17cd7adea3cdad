"""Twin experiments, sensor placement and the paper's experiments."""
