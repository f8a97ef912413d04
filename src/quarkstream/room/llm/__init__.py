"""Inference of language models: sizes from a Hugging Face config.json, and times from the machine."""
