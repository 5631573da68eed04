"""Limits on one recording. Each is well beyond real use."""

from tellapart.errors import InputError

MAX_DURATION_HOURS = 24
MAX_CHANNEL_COUNT = 64
MAX_SPEAKER_COUNT = 100
MIN_SAMPLE_RATE = 4_000
MAX_SAMPLE_RATE = 384_000
MIN_BIT_RATE = 100  # even encoded silence exceeds this


def validate_format(source_name: object, rate: int, channel_count: int) -> None:
    """Raise `InputError` if `rate` or `channel_count` is outside the limits."""
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"{source_name} has a sample rate of {rate:,} Hz, outside the limits of {MIN_SAMPLE_RATE:,} to "
            f"{MAX_SAMPLE_RATE:,} Hz. Resample it to 16,000 Hz."
        )
    if not 1 <= channel_count <= MAX_CHANNEL_COUNT:
        raise InputError(
            f"{source_name} has {channel_count:,} channels, and the limit is {MAX_CHANNEL_COUNT}. "
            "Keep only the channels that contain speech."
        )


def validate_duration(source_name: object, seconds: float) -> None:
    """Raise `InputError` if `seconds` exceeds the limit."""
    if seconds > MAX_DURATION_HOURS * 3600:
        raise InputError(
            f"{source_name} exceeds the limit of {MAX_DURATION_HOURS} hours. Split it into one file per consultation."
        )
