"""Calibrate a slow simulator's parameters through a learnt surrogate, with intervals that hold.

The names in `__init__.pyi` are imported on first use, so that calibrating never loads the training stack.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
