"""What CIIC learns before its main training: its detector head and its dictionaries."""
