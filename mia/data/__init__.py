"""Readers of users' files, and the prepared data set."""
