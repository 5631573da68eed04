"""Role assignment by one probabilistic model over the whole study (see docs/identity.md)."""
