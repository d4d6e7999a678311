"""What SGAE learns before its main training: its graph predictor, and its dictionary from sentences."""
