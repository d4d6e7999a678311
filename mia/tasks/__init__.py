"""What each task trains on and scores: its examples, its stage on text without photos, and its scores."""
