"""A pretrained causal language model as the decoder."""
