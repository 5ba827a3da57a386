"""Comparing grids, and weighing the measures of their quality with a random forest."""
