"""Predicting a series of fields on a latitude–longitude lattice."""
