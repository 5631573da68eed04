"""Diarization evidence from recordings in which speakers have separate microphones."""

from tellapart.diarization.multichannel.refinement import assign_speaker_channels, refine_with_channels

__all__ = ["assign_speaker_channels", "refine_with_channels"]
