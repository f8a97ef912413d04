"""Training of language models: the time and memory of a step, and the layout that makes it shortest."""
