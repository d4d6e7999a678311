"""A run's folder, the names of its files, and its checkpoints."""
