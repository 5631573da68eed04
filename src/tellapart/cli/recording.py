"""The commands on one recording: `diarize`, `cut`, `dominant` and `separate`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tellapart
from tellapart.cli.options import AudioArgument, EncodingOption, JobsOption, ModelsOption, SpeakersOption, TierOption
from tellapart.cli.terminal import print_lines
from tellapart.errors import UsageError
from tellapart.records import AnnotationFormat, DiarizationMethod, DominanceMethod, OverlapMode


def diarize(
    audio: AudioArgument,
    format: Annotated[AnnotationFormat | None, Option(help="The format to print. Default: rttm.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a file instead, in the format of its extension.")
    ] = None,
    method: Annotated[
        DiarizationMethod, Option(help="classic is the paper's pipeline, and downloads nothing.")
    ] = "neural",
    speakers: SpeakersOption = None,
    exclusive: Annotated[bool, Option("--exclusive", help="One speaker at a time, for aligning words.")] = False,
    voiceprint: Annotated[Path | None, Option(metavar="FILE", help="A model made by `train`.")] = None,
    models: ModelsOption = None,
    jobs: JobsOption = None,
) -> None:
    """Print who spoke when in one recording."""
    from tellapart.formats.annotations import FORMATS_BY_SUFFIX, format_annotation, write_annotation

    if out and (format or out.suffix.lower() not in FORMATS_BY_SUFFIX):
        raise UsageError(f"--out must end in one of {', '.join(FORMATS_BY_SUFFIX)}, and excludes --format.")
    diarization = tellapart.diarize(
        audio, method=method, speakers=speakers, exclusive=exclusive, voiceprint=voiceprint, models=models, jobs=jobs
    )
    if out:
        write_annotation(out, diarization, audio)
    else:
        sys.stdout.write(format_annotation(diarization, format or "rttm", audio.stem, audio))
    for warning in diarization.doubts if diarization.turns else (*diarization.doubts, "no speech was found"):
        logging.getLogger(__name__).warning("Check %s: %s", audio.name, warning)


def cut(
    audio: AudioArgument,
    annotation: Annotated[Path, Argument(metavar="ANNOTATION", help="RTTM, TextGrid, EAF, Audacity labels or JSON.")],
    out: Annotated[Path, Option(metavar="DIR", help="The directory for each speaker's WAV and time map.")],
    overlap: Annotated[OverlapMode, Option(help="How overlapped speech is handled.")] = "drop",
    timeline: Annotated[bool, Option("--timeline", help="Also write audio as long as the source.")] = False,
    tier: TierOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Write each speaker's audio, from any annotation."""
    paths = tellapart.cut(audio, annotation, out, overlap=overlap, timeline=timeline, tier=tier, encoding=encoding)
    print_lines(*paths.values())


def dominant(
    audio: AudioArgument,
    method: Annotated[
        DominanceMethod, Option(help="The separation network, the paper's method, or its baseline.")
    ] = "separator",
    jobs: JobsOption = None,
) -> None:
    """Print who is louder at each moment of two people talking at once, as RTTM."""
    from tellapart.formats.rttm import format_rttm

    print(format_rttm(tellapart.dominant(audio, method=method, jobs=jobs), audio.stem), end="")


def separate(
    audio: AudioArgument,
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the two files.", show_default=False)],
    jobs: JobsOption = None,
) -> None:
    """Write one WAV for each speaker of an overlapped clip."""
    print_lines(*tellapart.separate(audio, out, jobs=jobs))
