"""Open a media file and demultiplex its audio. FFmpeg is prevented from opening any other file or URL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, FileIO
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from tellapart.errors import InputError

Packet: TypeAlias = "av.Packet[Any]"

_SUFFIXES = (
    ".3g2 .3ga .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .asf .au .avi .awb .bwf .caf .ds2 .dss .dvf .flac .flv .gsm "
    ".m2ts .m4a .m4b .m4v .mka .mkv .mov .mp2 .mp3 .mp4 .mpeg .mpg .mpga .msv .mts .oga .ogg .ogv .opus .qta .rf64 "
    ".snd .sph .spx .ts .w64 .wav .wave .weba .webm .wma .wmv .wv"
)
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())
"""Lower-case extensions that select the recordings in a directory. The format is detected from the content."""

_NO_PROTOCOLS = {"protocol_whitelist": "none"}  # with a file object, this stops a playlist from opening its entries
_NO_PARSER = {"fflags": "+noparse"}  # the AAC parser hides the number of corrupt bytes that it skipped
_MAX_CONSECUTIVE_DEMUX_ERRORS = 100
_MAX_PRIMING_PACKETS = 50
_DICTATION_MAGIC = (b"dss", b"ds2", b"enc")  # after a version byte
_MAX_PADDING_SECONDS = 0.25  # less data than this after the declared samples is padding


class _DeferredErrorReader(BufferedReader):
    """A reader that stores I/O errors. Inside FFmpeg they would be printed, lost, or mistaken for corruption."""

    read_error: OSError | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        try:
            return super().read(size)
        except OSError as error:
            self.read_error = error
            return b""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        try:
            return super().seek(offset, whence)
        except (OSError, OverflowError):  # a corrupt header may hold any offset
            return -1


@contextmanager
def _open_file(path: Path) -> Iterator[_DeferredErrorReader]:
    try:
        file = _DeferredErrorReader(FileIO(str(path)))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    with file:
        yield file
    if file.read_error:
        raise InputError(f"{path} could not be read to its end: {file.read_error.strerror}.") from file.read_error


def create_decode_error(path: Path, cause: str) -> InputError:
    """Return the error for an undecodable file, with instructions to convert it."""
    return InputError(
        f"{path} cannot be read as audio: {cause}. If another program plays it, export it from there as WAV, "
        f'or try: ffmpeg -i "{path.name}" converted.wav'
    )


def _open_container(path: Path, file: BufferedReader) -> InputContainer:
    if not (magic := file.peek(4)):
        raise InputError(f"{path} is empty. Copy it again from the recorder.")
    if magic.startswith(b"RIFX"):  # FFmpeg decodes some of these as little-endian, which gives noise
        raise InputError(f'{path} is a big-endian WAV. Convert it with: sox "{path.name}" -L converted.wav')
    try:
        container = av.open(file, "r", container_options=_NO_PROTOCOLS)
        if container.format.name != "aac":
            return container
        container.close()
        file.seek(0)
        return av.open(file, "r", container_options=_NO_PROTOCOLS | _NO_PARSER)
    except (av.FFmpegError, OSError, ValueError) as error:
        if magic[1:4] in _DICTATION_MAGIC:
            raise InputError(
                f"{path} is a dictation file in a proprietary variant of DSS, which FFmpeg cannot decode. Export it as "
                "WAV from the recorder's own software (Grundig DigtaSoft, Olympus ODMS or Philips SpeechExec)."
            ) from error
        raise create_decode_error(path, "its format is unknown, or its header is damaged") from error


def list_audio_streams(container: InputContainer) -> list[AudioStream]:
    """Return the audio streams that have a known codec. Those with the main stream's encoding come first."""
    streams = [stream for stream in container.streams.audio if stream.codec_context]
    best = container.streams.best("audio")
    encodings = {stream.index: (stream.codec_context.name, stream.codec_context.rate) for stream in streams}
    main_encoding = encodings.get(best.index if best else -1) or next(iter(encodings.values()), None)
    return sorted(streams, key=lambda stream: encodings[stream.index] != main_encoding)


@contextmanager
def open_audio_stream(path: Path, stream_index: int = 0) -> Iterator[tuple[InputContainer, AudioStream]]:
    """Yield the container and the stream at `stream_index` of `list_audio_streams`."""
    with _open_file(path) as file, _open_container(path, file) as container:
        if not (streams := list_audio_streams(container)):
            raise create_decode_error(path, "it has no audio stream with a known codec")
        stream = streams[stream_index]
        if stream.codec_context.name == "flac":
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        yield container, stream


def lacks_timestamps(stream: AudioStream) -> bool:
    """Return whether the file is an elementary stream, whose timestamps FFmpeg derives by counting frames."""
    return stream.container.format.name in ("mp3", "aac", "ac3", "amr")


def read_start_seconds(path: Path, stream_index: int) -> float:
    """Return the timestamp of the stream's first sample.

    It is taken from the first frame: FFmpeg reports the container's start for a stream that begins after its probe.
    """
    with open_audio_stream(path, stream_index) as (container, stream), suppress(av.FFmpegError):
        for packet in islice(_demux_packets(container, stream), _MAX_PRIMING_PACKETS):
            for frame in stream.codec_context.decode(packet):
                if frame.pts is not None and stream.time_base:
                    return float(frame.pts * stream.time_base)
    return 0.0


def get_declared_seconds(stream: AudioStream) -> float:
    """Return the duration that the header declares, or 0 if FFmpeg only estimates it."""
    container = stream.container
    if lacks_timestamps(stream) and not stream.start_time:  # an MP3 declares its frame count with its encoder delay
        return 0.0
    is_matroska = container.format.name.startswith("matroska")  # it declares only the end time of the whole file
    if stream.duration and stream.time_base and not is_matroska:
        return float(stream.duration * stream.time_base)
    if isinstance(container, InputContainer) and len(container.streams) == 1:
        start = max(0, container.start_time or 0) if is_matroska else 0
        return max(0, (container.duration or 0) - start) / av.time_base
    return 0.0


def _demux_packets(container: InputContainer, stream: AudioStream) -> Iterator[Packet]:
    error_count = 0
    while error_count < _MAX_CONSECUTIVE_DEMUX_ERRORS:
        try:
            for packet in container.demux(stream):
                if packet.size:
                    error_count = 0
                    yield packet
        except (av.FFmpegError, IndexError):  # PyAV raises IndexError when corruption looks like a new stream
            error_count += 1
        else:
            return


def _is_metadata(prefix: bytes, remaining_bytes: int) -> bool:
    """Return whether `prefix` starts a tag or a chunk, possibly after one byte of padding."""
    chunk = re.match(rb"\0?[\w ]{4}(.{4})", prefix, re.DOTALL)
    sizes = [int.from_bytes(chunk[1], "little"), int.from_bytes(chunk[1], "big")] if chunk else []
    return prefix.lstrip(b"\0").startswith((b"ID3", b"TAG")) or any(size <= remaining_bytes for size in sizes)


def _read_undeclared_packets(path: Path, byte_offset: int, stream: AudioStream) -> Iterator[Packet]:
    """Yield the PCM data after `byte_offset`. An interrupted recorder writes more than its header declares."""
    byte_rate = (stream.codec_context.bit_rate or 0) // 8
    remaining_bytes = path.stat().st_size - byte_offset
    with path.open("rb") as file:
        file.seek(byte_offset)
        if remaining_bytes > _MAX_PADDING_SECONDS * byte_rate > 0 and not _is_metadata(file.peek(9), remaining_bytes):
            yield from map(av.Packet, iter(lambda: file.read(byte_rate), b""))


def _iter_pcm_packets(path: Path, stream: AudioStream, declared_packets: Iterator[Packet]) -> Iterator[Packet]:
    frame_bytes = max(1, (stream.codec_context.bit_rate or 0) // 8 // stream.codec_context.rate)
    end_offset = None
    for packet in declared_packets:
        aligned_size = packet.size - packet.size % frame_bytes
        end_offset = (packet.pos or 0) + aligned_size
        if aligned_size:
            yield packet if aligned_size == packet.size else av.Packet(bytes(packet)[:aligned_size])
    if end_offset:
        yield from _read_undeclared_packets(path, end_offset, stream)


def iter_packets(path: Path, container: InputContainer, stream: AudioStream) -> Iterator[Packet]:
    """Yield the stream's non-empty packets, continuing past container errors and an understated data size."""
    codec, packets = stream.codec_context.name, _demux_packets(container, stream)
    if container.format.name in ("wav", "aiff") and codec.startswith("pcm_"):
        return _iter_pcm_packets(path, stream, packets)
    if codec in ("wmav1", "wmav2") and container.metadata.get("encoder", "").startswith("Lavf"):
        # The decoder drops two priming frames and FFmpeg's encoder writes one, which would shift the audio by a frame.
        return chain(2 * list(islice(packets, 1)), packets)
    return packets
