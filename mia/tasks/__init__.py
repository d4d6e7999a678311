"""The models, and what each task trains and scores."""
