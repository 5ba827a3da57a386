"""Classifying photographs that are projected onto the sphere: the task of the grid study."""
