"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyArgument = Annotated[Path, Argument(metavar="STUDY", help="The directory that `run` made.", show_default=False)]
AudioArgument = Annotated[Path, Argument(metavar="AUDIO", help="An audio or video file.", show_default=False)]
JobsOption = Annotated[int | None, Option(metavar="N", min=1, help="Cores to use. Default: all that are available.")]
ModelsOption = Annotated[Path | None, Option(metavar="DIR", help="A directory made by `tellapart models`.")]
SpeakersOption = Annotated[
    str | None, Option(metavar="N|MIN-MAX", help="Speakers per recording. Default: estimated, or 2 for classic.")
]
SchedulerOption = Annotated[str | None, Option(metavar="ADDRESS", help="Send the work to a Dask scheduler.")]
EncodingOption = Annotated[
    str | None, Option(metavar="NAME", help="The encoding of a text file that is not Unicode, such as cp1252 or gbk.")
]
SheetOption = Annotated[str | None, Option(metavar="NAME", help="The sheet to read, if a workbook has several tables.")]
TierOption = Annotated[
    list[str] | None, Option(metavar="NAME", help="A TextGrid or ELAN tier that holds speakers. May be repeated.")
]
