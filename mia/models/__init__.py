"""The models: a file or a folder for each family, with its network, its keys and what is special in its training."""
