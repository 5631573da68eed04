"""Write mono WAV files, switching to RF64 (EBU Tech 3306) beyond 4 GiB.

The header is written here because both codec libraries replace a disk-full error with a generic one.
"""

import os
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tellapart.audio.decode import decode_file, probe_file
from tellapart.audio.streams import resample_blocks
from tellapart.filesystem import write_atomically
from tellapart.records import Floats

_MAX_CHUNK_SIZE = 0xFFFF_FFFF  # in RF64, this value means that the size is in the ds64 chunk
_FORMAT_PCM = 1
_FORMAT_IEEE_FLOAT = 3


def _pack_chunk(chunk_id: bytes, layout: str, *values: int) -> bytes:
    return struct.pack(f"<4sI{layout}", chunk_id, struct.calcsize(f"<{layout}"), *values)


def _get_sample_width(is_float: bool) -> int:
    return 4 if is_float else 2


def _build_header(rate: int, is_float: bool, data_size: int = 0) -> bytes:
    """Return the header for `data_size` bytes of samples. Its length is independent of `data_size`."""
    width = _get_sample_width(is_float)
    format_fields = (_FORMAT_IEEE_FLOAT if is_float else _FORMAT_PCM, 1, rate, rate * width, width, 8 * width)
    chunks = _pack_chunk(b"fmt ", "HHIIHH2x" if is_float else "HHIIHH", *format_fields)
    if is_float:
        chunks += _pack_chunk(b"fact", "I", min(data_size // width, _MAX_CHUNK_SIZE))
    if (riff_size := 48 + len(chunks) + data_size) < _MAX_CHUNK_SIZE:
        prefix = struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE") + _pack_chunk(b"JUNK", "28x")
        return prefix + chunks + struct.pack("<4sI", b"data", data_size)
    prefix = struct.pack("<4sI4s", b"RF64", _MAX_CHUNK_SIZE, b"WAVE")
    sizes = _pack_chunk(b"ds64", "QQQ4x", riff_size, data_size, data_size // width)
    return prefix + sizes + chunks + struct.pack("<4sI", b"data", _MAX_CHUNK_SIZE)


def _encode_samples(samples: Floats, is_float: bool) -> bytes:
    if is_float:
        return samples.astype("<f4").tobytes()
    return np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()


@contextmanager
def _open_data_chunk(path: Path, rate: int, is_float: bool) -> Iterator[BinaryIO]:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        header_size = file.write(_build_header(rate, is_float))
        yield file
        data_size = file.tell() - header_size
        file.seek(0)
        file.write(_build_header(rate, is_float, data_size))


@contextmanager
def open_wav_writer(path: Path, rate: int, *, is_high_resolution: bool = False) -> Iterator[Callable[[Floats], object]]:
    """Yield a function that appends samples to `path`: as float32 if `is_high_resolution`, otherwise as int16."""
    with _open_data_chunk(path, rate, is_high_resolution) as file:
        yield lambda samples: file.write(_encode_samples(samples, is_high_resolution))


def _try_copy_samples(path: Path, rate: int, is_float: bool, output: BinaryIO) -> bool:
    """Copy the file's data chunk to `output` if this module wrote it in the same format. Return whether it did."""
    data_size = max(0, path.stat().st_size - len(_build_header(rate, is_float)))
    expected_header = _build_header(rate, is_float, data_size)
    with path.open("rb") as file:
        if is_same_format := file.read(len(expected_header)) == expected_header:
            shutil.copyfileobj(file, output, 1 << 20)
    return is_same_format


def try_extend_concatenation(path: Path, included_paths: Sequence[Path], new_paths: Sequence[Path]) -> bool:
    """Append `new_paths` in place to `path`, the concatenation of `included_paths`. It is not atomic.

    Return False, with nothing changed, unless this module wrote all of them in one format and the sizes add up.
    """
    info = probe_file(path)
    rate, is_float = info.rate, info.is_high_resolution
    header_size = len(_build_header(rate, is_float))
    data_sizes = {part: max(0, part.stat().st_size - header_size) for part in (*included_paths, *new_paths)}
    data_sizes[path] = sum(map(data_sizes.__getitem__, included_paths))
    if path.stat().st_size != header_size + data_sizes[path]:
        return False
    for part, data_size in data_sizes.items():
        with part.open("rb") as part_file:
            if part_file.read(header_size) != _build_header(rate, is_float, data_size):
                return False
    with path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        for part in new_paths:
            _try_copy_samples(part, rate, is_float, file)
        data_size = file.tell() - header_size
        file.seek(0)
        file.write(_build_header(rate, is_float, data_size))
    return True


def concatenate_files(paths: Sequence[Path], output_path: Path) -> list[float]:
    """Concatenate mono files at their highest sample rate, and return the start time of each in the output."""
    infos = [probe_file(path) for path in paths]
    rate, is_float = max(info.rate for info in infos), any(info.is_high_resolution for info in infos)
    starts = []
    with _open_data_chunk(output_path, rate, is_float) as file:
        header_size = file.tell()
        for path, info in zip(paths, infos, strict=True):
            starts.append((file.tell() - header_size) // _get_sample_width(is_float) / rate)
            if not _try_copy_samples(path, rate, is_float, file) and info.seconds:
                blocks = resample_blocks(decode_file(path), info.rate, rate)
                file.writelines(_encode_samples(block[0], is_float) for block in blocks)
    return starts
