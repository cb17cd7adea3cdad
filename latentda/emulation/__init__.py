"""A surrogate with the evidence on its error: held-out runs, their correction, the model and its folder."""
