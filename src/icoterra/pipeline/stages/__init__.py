"""One module per stage of dvc.yaml, each with a `run(stage)` function."""
