"""The tunable values of multichannel diarization."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MultichannelConfig:
    """A level profile is the vector of channel levels, in dB, while one microphone's wearer speaks."""

    # Microphone detection
    min_channel_range_db: float = 10  # over its noise floor, for a channel to count as connected
    max_dynamic_range_db: float = 60  # bounds the noise floor of digitally silent channels
    min_profile_distance_db: float = 12  # equivalent to bleed at -6 dB
    min_profile_separation: float = 4  # in deviations of the tighter profile; overlap widens a rare speaker's
    min_window_snr_db: float = 6
    profile_range_db: float = 15  # below a wearer's typical level, windows are not attributed

    # Bleed model
    training_guard_seconds: float = 0.2  # around the wearer's speech, excluded from fitting
    bleed_deviations: float = 2.0  # of the bleed about its expected level, allowed before `bleed_margin`
    bleed_margin: float = 2.0  # a power ratio
    min_residual_bands: int = 3  # a room resonance raises one or two
    onset_range_db: float = 12  # below the wearer's typical level; breath and handling noise stay lower
    audible_range_db: float = 30  # a word extends down to this level
    bridge_range_db: float = 45  # sound down to this level joins two words
    min_sound_seconds: float = 0.04
    max_silence_seconds: float = 0.3
    max_bridge_seconds: float = 0.7

    # Refinement of the mono diarization
    min_primary_share: float = 0.75  # of a speaker's speech from one microphone, to be assigned to it
    min_attributed_share: float = 0.5  # from all microphones; with less, the speaker is between them
    max_gap_seconds: float = 0.2
    min_turn_seconds: float = 0.1
    boundary_tolerance_seconds: float = 0.1  # between the mono mix and a microphone
    max_masked_seconds: float = 0.7  # of weak sounds within a turn that bleed may mask
    min_new_speaker_seconds: float = 1.0  # for a speaker that only a microphone reveals
    min_conflict_seconds: float = 1.5  # on shorter intervals the microphones are more reliable than the mix
    max_conflict_share: float = 0.1  # of the speech, before a warning
    max_turn_gap_seconds: float = 0.5
    max_adjacent_gap_seconds: float = 0.3
    min_adjacent_share: float = 0.8  # of a cluster's turns, to merge it; a real speaker takes more turns alone
    min_adjacent_turns: int = 3

    # Diarization of each microphone's own speech
    channel_context_seconds: float = 0.3  # of silence around each turn
    min_shared_speaker_seconds: float = 3.0  # while no other microphone is active; less may be bleed or a cough


DEFAULT_CONFIG = MultichannelConfig()
