"""The problem, its errors and the methods that solve it, in tensors only."""
