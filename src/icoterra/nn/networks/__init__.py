"""Whole networks, made of the layers in `icoterra.nn`."""
