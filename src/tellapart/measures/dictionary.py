"""The data dictionary: the name, unit, definition and source of each measure column."""

from collections.abc import Mapping
from dataclasses import dataclass

from tellapart.measures.timing import MIN_INTERRUPTION_OVERLAP_SECONDS, MIN_INTERRUPTION_SECONDS
from tellapart.records import SpeechTask

EGEMAPS_PREFIX = "egemaps_"


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    unit: str
    definition: str
    source: str


def define_columns(source: str, *definitions: tuple[str, str, str]) -> tuple[ColumnSpec, ...]:
    """Return the columns of one `source`; each of `definitions` is (name, unit, definition)."""
    return tuple(ColumnSpec(*fields, source) for fields in definitions)


_TIMING_SOURCE = "The diarization, with boundaries and silences refined by the signal level"
_NUCLEI_SOURCE = "Voiced intensity peaks from 300 to 2000 Hz with a prominence of 2 dB, after de Jong and Wempe (2009)"
_SIGNAL_SOURCE = "The signal, mono at 16 kHz"
_PITCH_SOURCE = "Praat: To Pitch (ac), every 0.01 s, from pitch_floor to pitch_ceiling"
_REPORT_SOURCE = (
    "Praat: To Pitch (cc) from pitch_floor to pitch_ceiling, To PointProcess (cc) and Voice report with the standard"
    " settings, on the sound from interval_start to interval_end, at the file's sample rate"
)
_VOWEL_NOTE = "; for a vowel, the voice report, as for pitch_mean"

TIMING_COLUMNS = define_columns(
    _TIMING_SOURCE,
    (
        "speech_seconds",
        "s",
        "Speaking time, with overlap and without pauses. It differs from speech_seconds in voices.csv, which sums the"
        " diarized turns: this one covers only the section, omits sustained vowels and the silence within turns, and"
        " includes gaps shorter than shortest_pause.",
    ),
    ("speech_share", "0 to 1", "This speaker's share of the speech_seconds of all speakers."),
    ("turn_count", "count", "Number of turns. A turn lasts until another speaker takes the floor."),
    ("turn_mean", "s", "Mean turn duration, pauses included."),
    ("turn_median", "s", "Median turn duration, pauses included."),
    ("backchannel_count", "count", "Utterances entirely within another speaker's speech. They are not turns."),
    ("pause_count", "count", "Silences of at least shortest_pause, with this speaker before and after."),
    ("pause_mean", "s", "Mean pause duration."),
    ("pause_median", "s", "Median pause duration."),
    ("pause_share", "0 to 1", "Pause time divided by the duration of this speaker's turns."),
    ("latency_count", "count", "Turns that follow another speaker's turn."),
    ("latency_median", "s", "Median time from the end of another speaker's turn to this one's; overlap is negative."),
    ("latency_mean", "s", "Mean of the latencies."),
    (
        "interruptions_made",
        "count",
        f"Turns of at least {MIN_INTERRUPTION_SECONDS:g} s that start at least"
        f" {MIN_INTERRUPTION_OVERLAP_SECONDS:g} s before the previous turn ends.",
    ),
    ("interruptions_received", "count", "This speaker's turns that end in such an interruption."),
)
RATE_COLUMNS = define_columns(
    _NUCLEI_SOURCE,
    ("articulation_rate", "syllables/s", "Syllables per second of speech, without pauses."),
    ("syllable_rate", "syllables/s", "Syllables per second of a turn, pauses included."),
)
VOICE_COLUMNS = (
    *define_columns(
        _PITCH_SOURCE + _VOWEL_NOTE,
        ("pitch_median", "Hz", "Median F0 of the voiced frames."),
        ("pitch_sd", "semitones", "Standard deviation of F0 over the voiced frames."),
        ("pitch_range", "semitones", "From the 10th to the 90th percentile of F0."),
    ),
    *define_columns(
        "Praat: To Pitch (ac), a first pass from 50 to 800 Hz with an octave cost of 0.06, whose quartiles are limited"
        " to 3/4 to 4/3 of its median",
        ("pitch_floor", "Hz", "0.75 times the lower quartile, and at least 50. For a vowel 75, or 50 for a low voice."),
        ("pitch_ceiling", "Hz", "1.5 times the upper quartile. For a vowel 600."),
    ),
    ColumnSpec("intensity_sd", "dB", "Standard deviation of intensity over the voiced frames.", "Praat: To Intensity"),
    *define_columns(
        "Praat: To PointProcess (cc), then Get jitter (local) or Get shimmer (local) with the standard settings"
        + _VOWEL_NOTE,
        ("jitter", "%", "Mean difference between consecutive periods, divided by the mean period."),
        ("shimmer", "%", "Mean difference between consecutive period amplitudes, divided by the mean amplitude."),
    ),
    ColumnSpec(
        "hnr",
        "dB",
        "Mean harmonics-to-noise ratio of the periodic frames.",
        "The method of Praat's To Harmonicity (cc), from 75 Hz or pitch_floor if that is lower, silence 0.1, 1 period"
        " per window" + _VOWEL_NOTE,
    ),
    ColumnSpec(
        "cpps",
        "dB",
        "Smoothed cepstral peak prominence of all speech, voiced or not, without pauses.",
        "The method of Praat's To PowerCepstrogram (60 Hz, 5000 Hz, pre-emphasis 50 Hz) and Get CPPS (trend not"
        " subtracted first, quefrency smoothing 0.001 s, 60 to 330 Hz, parabolic peak, robust straight trend from"
        " 0.001 s), in steps of at least 0.025 s",
    ),
    *define_columns(
        "Praat: To Formant (burg), 5 formants up to 5500 Hz, or 5000 Hz where pitch_median is under 160 Hz",
        *((f"f{number}", "Hz", f"Median of formant {number} over the voiced frames.") for number in (1, 2, 3)),
    ),
)
QUALITY_COLUMNS = define_columns(
    _SIGNAL_SOURCE,
    ("snr", "dB", "The level of that audio above the nearest background, at the upper quartile of the noise level."),
    ("bandwidth", "Hz", "The highest frequency, up to 8000, within 65 dB of the spectrum's peak, apart from aliasing."),
    ("clipping", "0 to 1", "The share of its samples that are within 5 % of full scale."),
)
LEADING_COLUMNS = (
    *TIMING_COLUMNS,
    ColumnSpec("seconds_used", "s", "The audio, free of other speakers, behind the voice measures.", _SIGNAL_SOURCE),
    *RATE_COLUMNS,
    *VOICE_COLUMNS,
    *QUALITY_COLUMNS,
)
TRAILING_COLUMNS = (
    *define_columns(
        _TIMING_SOURCE,
        ("latency_sd", "s", "Sample standard deviation of the latencies."),
        ("latency_iqr", "s", "Interquartile range of the latencies."),
    ),
    ColumnSpec(
        "reverberation_drr",
        "dB",
        "Estimated direct-to-reverberant ratio, at most 20. Lower is more reverberant.",
        "Blind estimate from the spectral ripple and decay of running speech or, in a recording without any, from the"
        " ripple between a vowel's harmonics; fitted on synthetic rooms",
    ),
)
"""In measures.csv these follow `missing`, because the positions of the other columns are fixed."""
MEASURE_COLUMNS = (*LEADING_COLUMNS, *TRAILING_COLUMNS)
"""The measures for which every row has a value or a reason."""

SHORTEST_PAUSE_COLUMN = ColumnSpec("shortest_pause", "s", "The shortest silence that counts as a pause.", "The options")
MISSING_COLUMN = ColumnSpec("missing", "", "The reason for each empty measure.", "The measures")
TASK_COLUMN = ColumnSpec("task", "", "conversation, monologue, reading, vowel or ddk.", "The manifest, or detection")

INTERVAL_COLUMNS = define_columns(
    _SIGNAL_SOURCE,
    ("interval_start", "s", "Start of the steady part of the longest vowel, or of the longest repetition trial."),
    ("interval_end", "s", "Its end. The steady part omits 0.5 s or 15 % at each end, and lasts at most 5 s."),
)
STEADY_VOWEL_COLUMNS = (
    *define_columns(
        _REPORT_SOURCE,
        ("pitch_mean", "Hz", "Mean F0."),
        ("pitch_sd_hz", "Hz", "Standard deviation of F0."),
        ("pitch_min", "Hz", "Minimum F0."),
        ("pitch_max", "Hz", "Maximum F0."),
        ("jitter_absolute", "microseconds", "Jitter (local, absolute)."),
        ("jitter_rap", "%", "Relative average perturbation, over 3 periods."),
        ("jitter_ppq5", "%", "Period perturbation quotient, over 5 periods."),
        ("jitter_ddp", "%", "Mean difference of period differences."),
        ("shimmer_db", "dB", "Shimmer (local, dB)."),
        *(
            (f"shimmer_apq{count}", "%", f"Amplitude perturbation quotient, over {count} periods.")
            for count in (3, 5, 11)
        ),
        ("shimmer_dda", "%", "Mean difference of amplitude differences."),
        ("unvoiced_share", "0 to 1", "Fraction of locally unvoiced frames."),
        ("voice_break_count", "count", "Number of voice breaks."),
        ("voice_break_share", "0 to 1", "Degree of voice breaks: their duration divided by the interval's."),
    ),
    *define_columns(
        "The spectrum of the detrended contour of the steady part, from 2 to 15 Hz",
        ("tremor_rate", "Hz", "Frequency of the strongest F0 modulation. Interpret it only with tremor_depth."),
        ("tremor_depth", "%", "Amplitude of that modulation, from the mean to a peak, relative to the mean F0."),
        ("amplitude_tremor_rate", "Hz", "Frequency of the strongest modulation of the RMS amplitude."),
        ("amplitude_tremor_depth", "%", "Amplitude of that modulation, relative to the mean RMS amplitude."),
    ),
)
TASK_COLUMNS: Mapping[SpeechTask, tuple[ColumnSpec, ...]] = {
    "vowel": (
        *INTERVAL_COLUMNS,
        *define_columns(
            "Harmonic sound of constant level, F0 and spectrum; gaps of up to 0.4 s are voice breaks",
            ("phonation_time", "s", "Duration of the longest sustained vowel."),
            ("phonation_count", "count", "Number of sustained vowels."),
        ),
        *STEADY_VOWEL_COLUMNS,
    ),
    "ddk": (
        *INTERVAL_COLUMNS,
        *define_columns(
            "Onsets of voiced intensity peaks with a prominence of 4 dB, in the trial that has the most",
            ("ddk_count", "count", "Number of syllables."),
            ("ddk_rate", "syllables/s", "The reciprocal of the mean interval between syllables."),
            ("ddk_interval_cv", "%", "Coefficient of variation of the intervals. Lower is more regular."),
            ("ddk_slowing", "%", "Increase of the mean interval from the first third of the trial to the last."),
        ),
    ),
}
"""A table has these columns if it has a row of that task. They are empty in the other rows."""

TURN_COLUMNS = (
    *define_columns(
        _TIMING_SOURCE,
        ("start", "s", "The turn's first sound, from the start of the recording."),
        ("end", "s", "Its last sound."),
        ("seconds", "s", "Its duration, with pauses and without sustained vowels."),
        ("kind", "", "turn, interruption, or backchannel: entirely within another speaker's speech."),
        ("latency", "s", "From the end of the previous turn; empty for a backchannel, and after a discontinuity."),
        ("pause_count", "count", "Number of pauses within it."),
        ("pause_seconds", "s", "Their total duration."),
    ),
    ColumnSpec("pitch_median", "Hz", "Median F0; empty with under 0.1 s voiced and free of overlap.", _PITCH_SOURCE),
    ColumnSpec("intensity", "dBFS", "Mean power of its speech. Compare it only within a recording.", _SIGNAL_SOURCE),
    ColumnSpec("articulation_rate", "syllables/s", "Empty with under 0.5 s free of overlap.", _NUCLEI_SOURCE),
)
PAUSE_COLUMNS = define_columns(
    _TIMING_SOURCE,
    ("turn_start", "s", "The start of the turn that contains the pause, as in turns.csv."),
    ("start", "s", "The start of the pause, from the start of the recording."),
    ("seconds", "s", "Its duration."),
)
CONTOUR_COLUMNS = (
    ColumnSpec("time", "s", "The centre of a 10 ms frame of the speaker's audio, free of overlap.", _SIGNAL_SOURCE),
    ColumnSpec("f0", "Hz", "Empty where unvoiced.", "Praat: To Pitch (ac), in a range fitted to the speaker"),
    ColumnSpec("intensity", "dBFS", "The level, smoothed over 50 ms.", _SIGNAL_SOURCE),
)


def define_egemaps_column(name: str) -> ColumnSpec:
    definition = f"The functional {name.removeprefix(EGEMAPS_PREFIX)}: its duration-weighted mean over speech segments."
    return ColumnSpec(name, "as in eGeMAPS", definition, "openSMILE: eGeMAPSv02, licensed for non-commercial use")
