"""The one training loop, with its schedules, checkpoints, seeds and devices."""
