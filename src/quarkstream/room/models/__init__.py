"""The shapes of language models, from their config.json."""
