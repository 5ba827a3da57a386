"""Writing results to MLflow. Nothing reads a result back from here."""
