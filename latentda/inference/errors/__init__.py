"""What separates a reading from its prediction, a module per kind of error."""
