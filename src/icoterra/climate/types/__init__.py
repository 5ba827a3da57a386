"""Climate types: fitting, labelling and scoring them, and the classifier that assigns them."""
