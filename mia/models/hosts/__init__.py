"""Pretrained vision-language models from transformers, as hosts for an adapter. See docs/pretrained.md."""
