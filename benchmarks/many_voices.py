"""Run the identity pipeline on a synthetic study of the given number of speakers, and fail if the result is wrong."""

import sys

import numpy as np

from tellapart.embeddings import SpeakerEmbedding, create_extractor
from tellapart.embeddings.scoring import load_scorer
from tellapart.features.vectors import l2_normalize
from tellapart.identity import identify_speakers
from tellapart.identity.records import RecordingInput
from training.timing import load_conversations

DOCTOR_COUNT = 4
RETURN_VISIT_RATIO = 0.2


def create_recordings(recording_count: int) -> tuple[list[RecordingInput], list[dict[str, int]]]:
    """Return recordings with real turn times and synthetic embeddings, and the person in each role of each."""
    rng, model = np.random.default_rng(0), create_extractor("builtin").fingerprint
    transform, conversations = load_scorer(model).transform, load_conversations("consultation")
    patient_count = round(recording_count * (1 - RETURN_VISIT_RATIO))
    means = rng.normal(size=(DOCTOR_COUNT + patient_count, len(transform.whitening)))
    inverse_whitening = np.linalg.inv(transform.whitening)

    def create_embedding(person: int) -> SpeakerEmbedding:
        offset = l2_normalize((means[person] + rng.normal(0, 0.4, means.shape[1])) @ inverse_whitening)
        return SpeakerEmbedding(model, (transform.centroids[0] + offset).astype(np.float32), seconds=50)

    casts = [
        {"doctor": index % DOCTOR_COUNT, "patient": DOCTOR_COUNT + index % patient_count}
        for index in range(recording_count)
    ]
    embeddings = [{role: create_embedding(person) for role, person in cast.items()} for cast in casts]
    return [
        RecordingInput(str(index), conversations[index % len(conversations)], embeddings[index])
        for index in range(recording_count)
    ], casts


def main() -> None:
    recordings, casts = create_recordings(int(sys.argv[1]) // 2)
    assignments = identify_speakers(recordings).assignments
    pairs = {(assignment.person_id, casts[int(key.recording)][key.speaker]) for key, assignment in assignments.items()}
    if len(dict(pairs)) < len(pairs) or sum(person < DOCTOR_COUNT for _, person in pairs) > DOCTOR_COUNT:
        raise SystemExit("A link is false, or a doctor's link is missing.")
    if any(assignment.role != key.speaker for key, assignment in assignments.items()):
        raise SystemExit("A role is wrong or unknown.")


if __name__ == "__main__":
    main()
