"""Matrix products as dataflow programs, with a search for their tiles."""
