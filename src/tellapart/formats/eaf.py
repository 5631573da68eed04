"""ELAN's annotation format, EAF 3.0. Its times are integer milliseconds."""

import mimetypes
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path, PureWindowsPath
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tellapart.errors import InputError
from tellapart.formats import fields
from tellapart.formats.tiers import Tier, build_tiers
from tellapart.records import Turn

_DOCUMENT_ATTRIBUTES = {
    "AUTHOR": "tellapart",
    "DATE": "1970-01-01T00:00:00Z",  # required by the schema; constant, so that the output is reproducible
    "FORMAT": "3.0",
    "VERSION": "3.0",
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
_LINGUISTIC_TYPE = "turn"
_AUDIO_START_PROPERTY = "tellapart_audio_start_ms"  # lets the file be read back without its video
_MAX_REFERENCE_DEPTH = 4


def _get_audio_start_ms(media: Path) -> int:
    """Return the time at which the audio starts in a video, or 0 if `media` cannot be read."""
    from tellapart.audio.decode import get_audio_start

    try:
        return round(1000 * get_audio_start(media))
    except InputError:
        return 0


def _link_media(header: Element, media: Path, output_directory: Path | None) -> None:
    """ELAN reads the URLs as literal paths, without percent-decoding."""
    media = media.resolve()
    mime_type = "audio/x-wav" if media.suffix.lower() == ".wav" else mimetypes.guess_type(media.name)[0] or "audio/*"
    url = unquote(media.as_uri(), errors="replace")
    descriptor = SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=url, MIME_TYPE=mime_type)
    with suppress(ValueError):  # there is no relative path between two Windows drives
        relative_path = Path(os.path.relpath(media, (output_directory or Path()).resolve())).as_posix()
        descriptor.set("RELATIVE_MEDIA_URL", relative_path if relative_path.startswith("../") else f"./{relative_path}")
    if audio_start_ms := _get_audio_start_ms(media):
        descriptor.set("TIME_ORIGIN", str(audio_start_ms))
        SubElement(header, "PROPERTY", NAME=_AUDIO_START_PROPERTY).text = str(audio_start_ms)


def format_eaf(turns: Sequence[Turn], media: Path | None = None, output_directory: Path | None = None) -> str:
    """Return a document with one tier per speaker. Its link to `media` is relative to `output_directory`."""
    tiers = build_tiers(turns)
    times = sorted({time for tier in tiers for start, end, _ in tier.intervals for time in (start, end)})
    slot_ids = {time: f"ts{number}" for number, time in enumerate(times, 1)}
    document = Element("ANNOTATION_DOCUMENT", _DOCUMENT_ATTRIBUTES)
    header = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if media:
        _link_media(header, media, output_directory)
    time_order, annotation_numbers = SubElement(document, "TIME_ORDER"), count(1)
    for time, slot_id in slot_ids.items():
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(round(time * 1000)))
    for tier in tiers:
        element = SubElement(document, "TIER", LINGUISTIC_TYPE_REF=_LINGUISTIC_TYPE, TIER_ID=tier.name)
        for start, end, text in tier.intervals:
            attributes = {
                "ANNOTATION_ID": f"a{next(annotation_numbers)}",
                "TIME_SLOT_REF1": slot_ids[start],
                "TIME_SLOT_REF2": slot_ids[end],
            }
            annotation = SubElement(SubElement(element, "ANNOTATION"), "ALIGNABLE_ANNOTATION", attributes)
            SubElement(annotation, "ANNOTATION_VALUE").text = text
    SubElement(
        document,
        "LINGUISTIC_TYPE",
        GRAPHIC_REFERENCES="false",
        LINGUISTIC_TYPE_ID=_LINGUISTIC_TYPE,
        TIME_ALIGNABLE="true",
    )
    ElementTree.indent(document)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(document, "unicode")}\n'


def _read_origin_ms(document: Element, media: Path | None) -> float:
    """Return the time of the annotation's zero, relative to the first audio sample.

    The zero lies at TIME_ORIGIN in the linked file, whose audio starts later than 0 in some videos.
    """
    descriptors = list(document.iter("MEDIA_DESCRIPTOR"))
    for descriptor in descriptors:
        if media and PureWindowsPath(descriptor.get("MEDIA_URL", "")).name in (
            media.name,
            quote(media.name, errors="replace"),
        ):
            return fields.parse_seconds(descriptor.get("TIME_ORIGIN", "0")) - _get_audio_start_ms(media)
    if audio_descriptors := [entry for entry in descriptors if entry.get("MIME_TYPE", "").startswith("audio/x-wav")]:
        return fields.parse_seconds(audio_descriptors[0].get("TIME_ORIGIN", "0"))
    descriptors.sort(key=lambda descriptor: not descriptor.get("MIME_TYPE", "").startswith("audio"))
    origin_ms = fields.parse_seconds(descriptors[0].get("TIME_ORIGIN", "0")) if descriptors else 0
    return origin_ms - fields.parse_seconds(document.findtext(f"HEADER/PROPERTY[@NAME='{_AUDIO_START_PROPERTY}']", "0"))


def _read_annotation_times(document: Element, origin_ms: float) -> dict[str | None, tuple[float, float]]:
    """Return the start and end of each aligned annotation, and of each annotation that refers to one, by id."""
    slot_times = {
        slot.get("TIME_SLOT_ID"): max(0.0, origin_ms + fields.parse_seconds(value)) / 1000
        for slot in document.iter("TIME_SLOT")
        if (value := slot.get("TIME_VALUE"))
    }
    times = {}
    for annotation in document.iter("ALIGNABLE_ANNOTATION"):
        start, end = (slot_times.get(annotation.get(name)) for name in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"))
        if start is not None and end is not None:
            times[annotation.get("ANNOTATION_ID")] = start, end
    parent_ids = {child.get("ANNOTATION_ID"): child.get("ANNOTATION_REF") for child in document.iter("REF_ANNOTATION")}
    for _ in range(_MAX_REFERENCE_DEPTH):
        times |= {child_id: times[parent_id] for child_id, parent_id in parent_ids.items() if parent_id in times}
    return times


def _read_tier(element: Element, times: Mapping[str | None, tuple[float, float]]) -> Tier:
    name, is_dependent, intervals = element.get("TIER_ID", ""), "PARENT_REF" in element.attrib, []
    for annotation in element.iterfind("ANNOTATION/*"):
        if span := times.get(annotation.get("ANNOTATION_ID")):
            intervals.append((*span, annotation.findtext("ANNOTATION_VALUE", "")))
        elif not is_dependent:
            raise ValueError(f"an annotation in the tier {name!r} has no time; align it in ELAN")
    return Tier(name, intervals, element.get("PARTICIPANT", ""), is_dependent)


def parse_eaf(text: str, media: Path | None = None) -> list[Tier]:
    """Return the tiers, with times from the first audio sample of the linked file, which may be `media`."""
    try:
        document = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(f"its XML is invalid ({error})") from None
    if document.tag != "ANNOTATION_DOCUMENT":
        raise ValueError("it is XML, but not an ELAN document")
    times = _read_annotation_times(document, _read_origin_ms(document, media))
    return [_read_tier(element, times) for element in document.iterfind("TIER")]
