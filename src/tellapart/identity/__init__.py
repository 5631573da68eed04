"""Speaker identity: links the speakers of a study into persons and assigns their roles (see docs/identity.md)."""

from tellapart.identity.pipeline import identify_speakers

__all__ = ["identify_speakers"]
