"""Experiments on grids: their configuration, tasks, runner, results and analysis."""
