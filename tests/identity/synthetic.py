"""Synthetic studies, scored by the shipped calibration of the built-in extractor.

A recording is specified by its speakers' names, as "doctor patient companion". The names are also the speaker labels.
"""

import zlib
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np
from scipy.optimize import brentq

from tellapart.embeddings import SpeakerEmbedding, create_extractor
from tellapart.embeddings.scoring import load_scorer
from tellapart.features.vectors import l2_normalize
from tellapart.identity import identify_speakers
from tellapart.identity.records import RecordingInput, SpeakerKey, UserConstraints
from tellapart.records import Diarization, Turn

MODEL = create_extractor("builtin").fingerprint
_CONSULTATION = [(4, 30), (3, 12), *[(3, 1), (4, 0.8), (3, 6)] * 12, (35, 1), (30, 1), (25, 2)]
"""Seconds of each turn of the doctor and of the reply."""


@cache
def _get_inverse_whitening():
    return np.linalg.pinv(load_scorer(MODEL).transform.whitening)


def get_latent_vector(name):
    """Return a unit vector in the scorer's whitened space, seeded by `name`."""
    return l2_normalize(np.random.default_rng(zlib.crc32(name.encode())).normal(size=len(_get_inverse_whitening())))


def embed_latent_vector(vector, **fields):
    """Return an embedding that the scorer's transform maps to the direction of `vector`."""
    vector = load_scorer(MODEL).transform.centroids[0] + l2_normalize(vector @ _get_inverse_whitening())
    return SpeakerEmbedding(MODEL, vector.astype(np.float32), **{"seconds": 40.0} | fields)


def create_embedding(name, session, **fields):
    """Return an embedding with a cosine of about 0.9 to the person's others. "ann+bob" is midway between two."""
    mean = l2_normalize(sum(get_latent_vector(part) for part in name.split("+")))
    return embed_latent_vector(mean + get_latent_vector(f"{name} {session}") / 3, **fields)


def create_embedding_pair(name, llr):
    """Return two embeddings of `name` that score `llr` against each other."""
    first, other = get_latent_vector(name), get_latent_vector(f"{name} offset")
    orthogonal = l2_normalize(other - first * (first @ other))

    def create_pair(angle):
        return [embed_latent_vector(first), embed_latent_vector(np.cos(angle) * first + np.sin(angle) * orthogonal)]

    return create_pair(
        brentq(lambda angle: load_scorer(MODEL).compute_factors(create_pair(angle)).score(0, 1) - llr, 0, 2)
    )


def create_recording(key, speakers, timing="none", **fields):
    """`timing` is "usual" (a whole consultation), "reversed" (the first two speakers swapped) or "none" (no cues)."""
    names = speakers.split()
    lengths = [(name, 60) for name in names]
    if timing != "none":
        asker, *others = [names[1], names[0], *names[2:]] if timing == "reversed" else names
        respondents = cycle(others or [asker])
        lengths = [turn for pair in _CONSULTATION for turn in zip((asker, next(respondents)), pair, strict=True)]
    turns, start = [], 0.0
    for name, seconds in lengths:
        turns.append(Turn(start, start + seconds, name))
        start += seconds + 0.6
    seconds = start + zlib.crc32(key.encode()) % 1000  # equal durations would be detected as duplicates
    embeddings = {name: create_embedding(name, key) for name in names}
    return RecordingInput(key, Diarization(tuple(turns), seconds), embeddings, **fields)


def create_study(*speaker_lists, timing="none"):
    return [create_recording(str(index), speakers, timing) for index, speakers in enumerate(speaker_lists)]


def list_visits(doctor, patient_count=6):
    """Return the speakers of one visit to `doctor` by each of the patients "doctor-0", "doctor-1" and so on."""
    return [f"{doctor} {doctor}-{index}" for index in range(patient_count)]


def replace_embedding(recording, speaker, embedding):
    return replace(recording, embeddings={**recording.embeddings, speaker: embedding})


def infer_roles(recordings, *constraints, **fields):
    """Return each recording's roles as initials, such as "dp" or "d??", in the order of its embeddings."""
    assignments = identify_speakers(recordings, None, UserConstraints(constraints=constraints, **fields)).assignments
    return [
        "".join(
            assignments[SpeakerKey(recording.key, speaker)].role[0].replace("u", "?")
            for speaker in dict.fromkeys([*recording.embeddings, *recording.diarization.speakers])
        )
        for recording in recordings
    ]


def list_persons(result):
    """Return the speaker labels of each person, sorted."""
    speakers_by_person_id = {}
    for key, assignment in result.assignments.items():
        speakers_by_person_id.setdefault(assignment.person_id, []).append(key.speaker)
    return sorted(speakers_by_person_id.values())


def get_person_id(result, recording_key, speaker):
    return result.assignments[SpeakerKey(str(recording_key), speaker)].person_id


def list_review_speakers(result, kind):
    """Return the speaker labels of each review item of `kind`."""
    return [{key.speaker for key in item.speaker_keys} for item in result.review_items if item.kind == kind]
