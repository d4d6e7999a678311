"""Layers. They take plain values, and import torch and nothing else heavy."""
