"""Inference of language models: one step, a stream of requests, and the layouts that serve them."""
