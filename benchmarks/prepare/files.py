"""Audio and table input and output shared by the corpus converters."""

import csv
from pathlib import Path

import av
import numpy as np

from tellapart.audio.mixdown import read_mono
from tellapart.filesystem import write_atomically, write_text
from tellapart.records import SAMPLE_RATE, Floats, Track, Turn

Row = dict[str, str]


def read_rows(path: Path, delimiter: str = ",") -> list[Row]:
    """Read a CSV file, or a tab-separated file, in which quotation marks are ordinary text."""
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter, quoting=quoting))


def write_rows(path: Path, rows: list[Row], delimiter: str = ",") -> None:
    lines = [list(rows[0]), *(row.values() for row in rows)]
    write_text(path, "".join(delimiter.join(cells) + "\n" for cells in lines))


def load_audio(path: Path) -> Floats:
    return read_mono([Track(path)])


def write_opus(path: Path, samples: Floats, bit_rate: int) -> None:
    """Encode (samples,) or (channels, samples) at 16 kHz."""
    channels = np.atleast_2d(samples).astype(np.float32)
    layout = "mono" if len(channels) == 1 else "stereo"
    with write_atomically(path) as partial_path, av.open(str(partial_path), "w", format="ogg") as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout=layout, bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def write_rttm(path: Path, turns: list[Turn]) -> None:
    """Write `turns` without merging those that touch, because the timing models learn from utterance boundaries."""
    lines = (
        f"SPEAKER {path.stem} 1 {turn.start:.3f} {turn.end - turn.start:.3f} <NA> <NA> {turn.speaker} <NA> <NA>\n"
        for turn in sorted(turns)
    )
    write_text(path, "".join(lines))
