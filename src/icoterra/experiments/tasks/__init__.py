"""What is learned on a grid. `icoterra.Task` is the base for one of your own."""
