"""Lattice kernels and solves on many modelled chips."""
