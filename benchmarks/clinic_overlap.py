"""What `--overlap separate` delivers in simulated clinics and real calls, compared with each speaker's own source."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tellapart
from benchmarks import sets
from benchmarks.page import publish
from tellapart import timeline
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.overlap import OverlapAllocation, allocate_overlap
from tellapart.overlap.guided import SeparatedSegment
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Floats, Track
from tellapart.timeline import Spans
from training.speaker_pairs import compute_si_sdr

SETS = {"clean": ("clean", 0), "room": ("room", 0), "calls": ("calls/stereo", 0), "calls, delayed": ("calls/stereo", 2)}
"""Each row's set, and the seconds by which one channel is delayed. The calls have little overlap as recorded."""

_MIN_OVERLAP_SECONDS = 0.5  # for a speaker's SI-SDR to be scored


@dataclass(frozen=True, eq=False)
class ReferenceRecording:
    """A mono recording, its reference turns, and each reference speaker's isolated signal."""

    mixture: Floats
    reference: Diarization
    sources: dict[str, Floats]

    def map_speakers(self, diarization: Diarization) -> dict[str, str]:
        """Return each reference speaker's label: the largest of the labels that are mostly their speech."""
        matches = []
        for label in diarization.speakers:
            seconds = {
                speaker: timeline.sum_durations(
                    timeline.intersect(diarization.alone(label), self.reference.alone(speaker))
                )
                for speaker in self.sources
            }
            matches.append((max(seconds.values()), max(seconds, key=seconds.get), label))
        return {speaker: label for _, speaker, label in sorted(matches)}

    def is_misattributed(self, segment: SeparatedSegment, speaker: str) -> bool:
        """Whether `segment` is closer, in SI-SDR, to another speaker's source than to that of `speaker`."""
        start = int(timeline.seconds_to_index(segment.start, SAMPLE_RATE))
        excerpts = {name: source[start : start + len(segment.samples)] for name, source in self.sources.items()}
        scores = {name: compute_si_sdr(segment.samples, excerpt) for name, excerpt in excerpts.items() if excerpt.any()}
        return max(scores, key=scores.get, default=speaker) != speaker


def _select_samples(samples: Floats, spans: Spans) -> Floats:
    return samples[timeline.spans_to_mask(spans, len(samples), SAMPLE_RATE)]


def load_recordings(directory: Path, delay_seconds: int = 0) -> Iterator[ReferenceRecording]:
    """Yield the recordings of a simulated set, or of a set with one speaker per channel, mixed to mono."""
    for path in sorted((directory / "audio").iterdir()):
        reference = Diarization(read_annotation(directory / "reference" / f"{path.stem}.rttm"), seconds=0)
        if (source_directory := directory / "sources" / path.stem).exists():
            sources = {name: read_mono([Track(source_directory / f"{name}.flac")]) for name in reference.speakers}
            yield ReferenceRecording(read_mono([Track(path)]), reference, sources)
            continue
        channels = np.hstack(list(Mixdown([Track(path)]).iter_channel_blocks([0, 1]))) / 2
        sources = {
            name: max(channels, key=lambda channel: _select_samples(channel, reference.alone(name)).std())
            for name in reference.speakers
        }
        first, second = reference.speakers
        padding = delay_seconds * SAMPLE_RATE
        sources = {first: np.pad(sources[first], (0, padding)), second: np.pad(sources[second], (padding, 0))}
        turns = Diarization.build_turns(
            {first: reference.spans(first), second: reference.spans(second) + delay_seconds}
        )
        yield ReferenceRecording(sources[first] + sources[second], Diarization(turns, seconds=0), sources)


def _render_speaker(mixture: Floats, solo_spans: Spans, allocation: OverlapAllocation) -> Floats:
    """Return a speaker's output on the recording's timeline, with silence where nothing is delivered."""
    spans = timeline.union(solo_spans, allocation.source_spans)
    samples = mixture * timeline.spans_to_mask(spans, len(mixture), SAMPLE_RATE)
    for segment in allocation.segments:
        start = int(timeline.seconds_to_index(segment.start, SAMPLE_RATE))
        samples[start : start + len(segment.samples)] = segment.samples
    return samples


def score_recording(recording: ReferenceRecording, diarization: Diarization) -> Counter[str]:
    """Return the sums, in seconds and in decibel-seconds, from which the table is computed."""
    mixture, reference = recording.mixture, recording.reference
    audio, start_time = Mixdown(Audio(mixture, SAMPLE_RATE)), time.process_time()
    separated, kept = (allocate_overlap(audio, diarization, mode, timeline.union()) for mode in ("separate", "keep"))
    overlaps = {
        speaker: timeline.intersect(reference.spans(speaker), reference.overlap()) for speaker in reference.speakers
    }
    totals = Counter(overlap=sum(map(timeline.sum_durations, overlaps.values())), cpu=time.process_time() - start_time)
    for speaker, label in recording.map_speakers(diarization).items():
        allocation, solo_spans, source = separated[label], diarization.alone(label), recording.sources[speaker]
        delivered = timeline.intersect(overlaps[speaker], timeline.union(solo_spans, allocation.spans))
        totals["delivered"] += timeline.sum_durations(delivered)
        for segment in allocation.segments:
            totals["separated"] += segment.end - segment.start
            totals["wrong"] += (segment.end - segment.start) * recording.is_misattributed(segment, speaker)
        output, kept_output = (_render_speaker(mixture, solo_spans, item[label]) for item in (separated, kept))
        separated_overlap = timeline.intersect(overlaps[speaker], allocation.spans)
        for case, spans, baseline in ("all", overlaps[speaker], kept_output), ("separated", separated_overlap, mixture):
            if (seconds := timeline.sum_durations(spans)) >= _MIN_OVERLAP_SECONDS:
                after, before, target = (_select_samples(signal, spans) for signal in (output, baseline, source))
                totals[f"{case} seconds"] += seconds
                totals[f"{case} gain"] += seconds * (compute_si_sdr(after, target) - compute_si_sdr(before, target))
    return totals


def benchmark_set(row_name: str) -> list[object]:
    (set_name, delay_seconds), totals = SETS[row_name], Counter[str]()
    directories = sets.get_set_directories(set_name)
    for recording in chain.from_iterable(load_recordings(path, delay_seconds) for path in directories):
        start_time = time.process_time()
        diarization = tellapart.diarize(Audio(recording.mixture, SAMPLE_RATE), jobs=1)
        totals["diarization cpu"] += time.process_time() - start_time
        totals.update(score_recording(recording, diarization))
    gains = [
        totals[f"{case} gain"] / totals[f"{case} seconds"] if totals[f"{case} seconds"] else None
        for case in ("all", "separated")
    ]
    ratios = ("delivered", "overlap"), ("wrong", "separated"), ("cpu", "diarization cpu")
    return [row_name, round(totals["overlap"]), *gains, *(100 * totals[part] / totals[total] for part, total in ratios)]


def main() -> None:
    gains = "gain over keep, dB", "gain where separated, dB"
    header = [
        "set",
        "seconds of overlap",
        *gains,
        "delivered, %",
        "to the wrong person, %",
        "CPU time over diarizing, %",
    ]
    with threadpool_limits(1):
        publish("separate-clinics", header, map(benchmark_set, SETS))


if __name__ == "__main__":
    main()
