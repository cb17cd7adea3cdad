"""Errors that nobody stated: of the sensors, of their noise and of the simulator, learnt from residuals."""
