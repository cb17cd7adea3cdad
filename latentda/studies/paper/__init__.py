"""The experiments of Zhou, Zhu, Joli, Cong and Cheng (arXiv:2608.11435), on any time-dependent runs."""
