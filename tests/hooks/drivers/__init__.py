"""For each framework, the same few functions that build an agent from a script and run it."""
