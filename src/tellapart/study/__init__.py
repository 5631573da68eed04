"""The study: a directory that holds both the outputs of `run` and the state that they are derived from."""
