"""Words: tokenisers, vocabularies and scene graphs. Nothing here imports torch."""
