"""The machine room: how long jobs take on modelled machines, what limits them, and what they cost."""
