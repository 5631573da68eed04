"""Place a recording's files on one timeline: parts in sequence, and simultaneous tracks aligned by their sound."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, product

from tellapart import timeline
from tellapart.audio.decode import measure_duration
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization.multichannel.alignment import estimate_alignment
from tellapart.diarization.multichannel.alternation import check_alternation, detect_activity, have_equal_duration
from tellapart.diarization.multichannel.bleed import LogSpectra, compute_log_spectra
from tellapart.errors import InputError
from tellapart.records import Diarization, Track, TrackAlignment
from tellapart.study.records import Recording
from tellapart.timeline import FRAME_RATE

_MAX_SHIFT_SECONDS = 0.25  # about the precision of a time that is chosen by ear
_MISALIGNMENT_WARNING = (
    "the tracks are not in step throughout, as if a recorder paused; {:.0f} s is left out of the audio"
)
_UNALIGNED_WARNING = (
    "the tracks have no sound in common and may have started at different times; {:.0f} s is left out of the audio "
    "until the manifest gives an offset (0 if they started together)"
)


def _align_group(tracks: Sequence[Track], spectra: Sequence[LogSpectra], indices: Sequence[int]) -> dict[int, Track]:
    """Return, by index, the first of `indices` and each other that has sound in common with it, even indirectly."""
    group, queue = {indices[0]: tracks[indices[0]]}, [indices[0]]
    while queue:
        reference = group[reference_index := queue.pop(0)]
        for index in [index for index in indices if index not in group]:
            offset = tracks[index].offset - reference.offset
            if (relative := estimate_alignment(spectra[reference_index], spectra[index], offset)).has_bleed:
                delay, scale = reference.alignment.delay, reference.alignment.scale
                delay += relative.delay + (scale - 1) * (offset + relative.delay)
                alignment = replace(relative, delay=delay, scale=scale * relative.scale)
                group[index] = replace(tracks[index], alignment=alignment)
                queue.append(index)
    return group | {indices[0]: replace(tracks[indices[0]], alignment=TrackAlignment(len(group) > 1))}


def _is_synchronous(tracks: Mapping[int, Track], spectra: Sequence[LogSpectra], group: Collection[int]) -> bool:
    """Return whether the tracks in `group`, which have no sound in common with the other `tracks`, are placed right.

    Speech that alternates shows it. If that is inconclusive, equal durations do, as they come from one recorder.
    """
    others = [index for index in tracks if index not in group]
    own_speech, other_speech = (
        timeline.union(*(tracks[index].to_recording_time(detect_activity(spectra[index])) for index in indices))
        for indices in (group, others)
    )
    if (alternates := check_alternation(own_speech, other_speech)) is not None:
        return alternates
    is_one_side_silent = bool(len(own_speech)) != bool(len(other_speech))
    return is_one_side_silent or any(have_equal_duration(spectra[i], spectra[j]) for i, j in product(group, others))


def align_tracks(tracks: Sequence[Track], indices_with_offset: Collection[int] = ()) -> list[Track]:
    """Align simultaneous `tracks` by their common sound. None then starts before the earliest declared offset.

    The offsets of the tracks at `indices_with_offset` are the user's, and count from the first other track. A track
    that neither its sound nor such an offset places, and that is not evidently synchronous, is misaligned throughout.
    """
    if len(tracks) < 2:
        return list(tracks)
    spectra = [
        compute_log_spectra((block[None] for block in Mixdown([Track(track.path)]).iter_blocks()), 1)[0]
        for track in tracks
    ]
    aligned: dict[int, Track] = {}
    groups = []
    while indices := [index for index in range(len(tracks)) if index not in aligned]:
        groups.append(group := _align_group(tracks, spectra, indices))
        aligned |= group
    origin = next((index for index in range(len(tracks)) if index not in indices_with_offset), 0)
    for group in groups:
        if group.keys().isdisjoint([origin, *indices_with_offset]) and not _is_synchronous(aligned, spectra, group):
            for index, track in group.items():
                spans = ((0.0, len(spectra[index]) / FRAME_RATE + _MAX_SHIFT_SECONDS),)
                aligned[index] = replace(track, alignment=TrackAlignment(misaligned_spans=spans))
    shift = max(0.0, min(track.offset for track in tracks) - min(track.start for track in aligned.values()))
    ordered = (aligned[index] for index in range(len(tracks)))
    return [replace(item, alignment=replace(item.alignment, delay=item.alignment.delay + shift)) for item in ordered]


def _list_indices_with_offset(recording: Recording) -> list[int]:
    """Return the index of each file whose offset the manifest gives. An explicit 0 applies to its whole part."""
    parts = recording.entry.parts_with_zero_offset if recording.entry else []
    return [index for index, file in enumerate(recording.files) if file.offset or file.part in parts]


def arrange_tracks(recording: Recording) -> list[Track]:
    """Return one track per file. Each part starts where the longest track of the previous part ends.

    Corrections hold times, so a recording that has any keeps the alignment that they were made for.
    """
    stored_tracks = recording.list_stored_tracks() if recording.has_decisions else []
    tracks: list[Track] = []
    part_tracks: list[Track] = []
    for _, part_files in groupby(recording.files, lambda file: file.part):
        start = max((track.to_recording_time(measure_duration(track.path)) for track in part_tracks), default=0.0)
        part_tracks = [Track(file.path, offset=start + file.offset) for file in part_files if file.path]
        stored = stored_tracks[len(tracks) :][: len(part_tracks)]
        if len(stored) == len(part_tracks):
            part_tracks = [replace(new, alignment=old.alignment) for new, old in zip(part_tracks, stored, strict=True)]
        else:
            indices_with_offset = [index - len(tracks) for index in _list_indices_with_offset(recording)]
            declared_tracks, part_tracks = part_tracks, align_tracks(part_tracks, indices_with_offset)
            has_intervals = recording.entry and recording.entry.excluded_spans
            _validate_shifts(part_tracks, [*stored, *declared_tracks[len(stored) :]] if has_intervals else stored)
        tracks += part_tracks
    return tracks


def _validate_shifts(tracks: Sequence[Track], expected_tracks: Sequence[Track]) -> None:
    """Raise `InputError` if alignment has moved one of `expected_tracks`, in which the user may have chosen times."""
    for track, expected in zip(tracks, expected_tracks, strict=False):
        if abs(shift := track.alignment.delay - expected.alignment.delay) > _MAX_SHIFT_SECONDS:
            raise InputError(
                f"{track.path} starts {abs(shift):.2f} s {'later' if shift > 0 else 'earlier'} than the manifest says, "
                "so the recording's intervals are ambiguous. Correct its offset; times count from the earliest track."
            )


def mark_misalignment(diarization: Diarization, tracks: Sequence[Track]) -> Diarization:
    """Return `diarization` with the intervals in which `tracks` are not aligned as `unsure`, and a warning."""
    pairs = [[*map(track.to_recording_time, span)] for track in tracks for span in track.alignment.misaligned_spans]
    if not len(spans := timeline.intersect(pairs, [(0, diarization.seconds)])):
        return diarization
    is_unaligned = any(track.alignment.misaligned_spans and not track.alignment.has_bleed for track in tracks)
    warning = _UNALIGNED_WARNING if is_unaligned else _MISALIGNMENT_WARNING
    return replace(
        diarization,
        unsure=timeline.to_tuples(timeline.union(diarization.unsure, spans)),
        doubts=(warning.format(timeline.sum_durations(spans)), *diarization.doubts),
    )
