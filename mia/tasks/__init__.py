"""What each task trains and scores: its recipe, examples, stages, loss and predictions."""
