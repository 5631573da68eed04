"""The diarization method of Zhang, Liu and Jing, section 4. docs/classic.md maps the paper to this package."""

from tellapart.diarization.classic.pipeline import ClassicDiarizer

__all__ = ["ClassicDiarizer"]
