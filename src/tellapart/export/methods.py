"""Versions, settings and references for a paper's methods section. The text includes nothing that a user typed."""

import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from tellapart.measures import quality
from tellapart.measures.records import MAX_EGEMAPS_SECONDS, MAX_SPEECH_SECONDS
from tellapart.speech_models import registry
from tellapart.study.config import StudyOptions
from tellapart.study.measure_stage import MeasurePlan
from tellapart.study.records import Recording

_LINE_WIDTH = 100
_LIBRARIES = ("tellapart", "numpy", "scipy", "av", "soxr", "onnxruntime")
_DIARIZER_DESCRIPTIONS = {
    "neural": "the pyannote segmentation-3.0 network and tellapart's built-in speaker encoder",
    "classic": "i-vectors and k-means, after Zhang, Liu and Jing",
}
_EXTRACTOR_DESCRIPTIONS = {"builtin": "tellapart's built-in speaker embedding", "campplus": "3D-Speaker's CAM++"}
_ROLE_DESCRIPTIONS = {
    "evidence": "Roles were inferred from turn timing, from who met whom, and from any manifest, voice samples,"
    " transcript counts and corrections; a voice with weak or conflicting evidence was left unknown.",
    "paper": "The voice that recurred across recordings was taken for the doctor's.",
}
_SEGMENTATION_REFERENCE = (
    "Plaquet A, Bredin H (2023). Powerset multi-class cross entropy loss for neural speaker diarization. Interspeech."
)
_CLASSIC_REFERENCES = (
    "Zhang L, Liu J, Jing M. Physician-patient speech separation method based on voiceprint technology and privacy"
    " protection.",
    "Dehak N, Kenny P, Dehak R, Dumouchel P, Ouellet P (2011). Front-end factor analysis for speaker verification."
    " IEEE Transactions on Audio, Speech, and Language Processing 19(4).",
)
_CAMPPLUS_REFERENCE = (
    "Wang H, Zheng S, Chen Y, Cheng L, Chen Q (2023). CAM++: a fast and efficient network for speaker verification"
    " using context-aware masking. Interspeech."
)
_PRAAT_REFERENCES = (
    "Boersma P, Weenink D. Praat: doing phonetics by computer. Computer program.",
    "Jadoul Y, Thompson B, de Boer B (2018). Introducing Parselmouth: a Python interface to Praat."
    " Journal of Phonetics 71.",
)
_EGEMAPS_REFERENCES = (
    "Eyben F, et al. (2016). The Geneva Minimalistic Acoustic Parameter Set (GeMAPS) for voice research and affective"
    " computing. IEEE Transactions on Affective Computing 7(2).",
    "Eyben F, Wöllmer M, Schuller B (2010). openSMILE: the Munich versatile and fast open-source audio feature"
    " extractor. ACM Multimedia.",
)


@dataclass(frozen=True)
class Methods:
    procedure: str
    versions: Mapping[str, object]
    settings: Mapping[str, object]
    references: Sequence[str]


def describe_methods(options: StudyOptions, recordings: Collection[Recording], plan: MeasurePlan | None) -> Methods:
    """Describe how `recordings` were analysed. `plan` is None for a study that has not been measured."""
    versions: dict[str, object] = {**{name: version(name) for name in _LIBRARIES}, **(plan.versions if plan else {})}
    if options.method == "neural":
        versions["segmentation model (sha256)"] = registry.SEGMENTATION.sha256
    sentences = [*_describe_analysis(options, recordings), *(_describe_measures(plan) if plan else ())]
    return Methods(" ".join(sentences), versions, _list_settings(options, plan), list(_list_references(options, plan)))


def format_methods(methods: Methods, notices: Sequence[str]) -> str:
    """Return the text of methods.txt. `notices` say what is unsettled."""
    lists = {
        "Unsettled": notices,
        "Versions": [f"{name}: {value}" for name, value in methods.versions.items()],
        "Settings": [f"{name}: {value}" for name, value in methods.settings.items()],
        "References": methods.references,
    }
    blocks = ("\n  ".join([heading, *lines]) for heading, lines in lists.items() if lines)
    return "\n\n".join([textwrap.fill(methods.procedure, _LINE_WIDTH), *blocks]) + "\n"


def _describe_extractor(options: StudyOptions) -> str:
    if options.identity == "paper":
        return "the i-vector of 3 s of each voice and k-means, after Zhang, Liu and Jing"
    return _EXTRACTOR_DESCRIPTIONS.get(options.voiceprint, "a speaker model supplied by the user")


def _describe_analysis(options: StudyOptions, recordings: Collection[Recording]) -> Iterator[str]:
    edited_count = sum(bool(recording.edits) for recording in recordings)
    task_count = sum(recording.task in ("vowel", "ddk") for recording in recordings)
    yield f"Recordings ({len(recordings)}) were analysed with tellapart {version('tellapart')}, without transcription."
    if not task_count or task_count < len(recordings):
        yield f"Speakers were diarized with {_DIARIZER_DESCRIPTIONS[options.method]},"
        yield f"and linked across recordings with {_describe_extractor(options)}."
        yield _ROLE_DESCRIPTIONS[options.identity]
    if task_count:
        yield f"In the recordings of a sustained vowel or syllable repetition ({task_count}), the speaker was taken to"
        yield "be the patient unless another role was given, and was not linked to other recordings by voice."
    yield f"Turns were corrected by hand in {edited_count} of the recordings,"
    yield f"and {sum(recording.is_checked for recording in recordings)} were marked as checked."


def _describe_measures(plan: MeasurePlan) -> Iterator[str]:
    yield "Timing was measured on each recording's own timeline;"
    yield f"a pause was a silence of at least {plan.config.shortest_pause:g} s within a turn."
    yield f"Other measures used up to {MAX_SPEECH_SECONDS:g} s of each voice at 16 kHz, free of overlap."
    if plan.config.praat:
        yield f"Voice measures were taken by Praat {plan.versions['Praat']}."
        yield "In running speech, the pitch range was set for each voice, and HNR and CPPS used tellapart's"
        yield "implementation of Praat's methods; any sustained vowel was measured on its steady part."
    yield f"A measure was withheld if it is sensitive to noise and the SNR was under {quality.MIN_SNR_DB:g} dB,"
    yield f"to bandwidth and that was under {quality.MIN_BANDWIDTH_HZ:g} Hz,"
    yield f"to reverberation and the estimated direct-to-reverberant ratio was under {quality.MIN_DRR_DB:g} dB,"
    yield f"or to clipping and over {quality.MAX_CLIPPING_RATIO:.0%} of the samples were clipped;"
    yield "the column missing gives each reason."
    if plan.config.egemaps:
        yield f"eGeMAPSv02 was computed by openSMILE on up to {MAX_EGEMAPS_SECONDS:g} s of each voice;"
        yield "its audEERING Research License allows non-commercial use only."
    yield "dictionary.csv defines each measure."


def _format_flag(is_set: bool) -> str:
    return "yes" if is_set else "no"


def _list_settings(options: StudyOptions, plan: MeasurePlan | None) -> dict[str, object]:
    speakers = options.speakers and f"{options.speakers.minimum} to {options.speakers.maximum}"
    settings: dict[str, object] = {
        "method": options.method,
        "identity": options.identity,
        "speakers": speakers or "the method's default",
        "voiceprint": _describe_extractor(options),
        "i-vector model fitted to the user's recordings": _format_flag(bool(options.trained)),
        "trust timing": _format_flag(options.trust_timing),
        "overlap in the written audio": options.overlap,
    }
    if plan:
        settings |= {
            "shortest pause": f"{plan.config.shortest_pause:g} s",
            "eGeMAPS": _format_flag(plan.config.egemaps),
        }
    return settings


def _list_references(options: StudyOptions, plan: MeasurePlan | None) -> Iterator[str]:
    yield f"The tellapart contributors. tellapart, version {version('tellapart')}. Computer program."
    if options.method == "neural":
        yield _SEGMENTATION_REFERENCE
    if options.method == "classic" or options.identity == "paper":
        yield from _CLASSIC_REFERENCES
    if options.voiceprint == "campplus":
        yield _CAMPPLUS_REFERENCE
    if plan and plan.config.praat:
        yield from _PRAAT_REFERENCES
    if plan and plan.config.egemaps:
        yield from _EGEMAPS_REFERENCES
