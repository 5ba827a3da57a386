"""Conversion of flat 2-D networks to spherical ones, and the detection of flat kernels that were not converted."""
