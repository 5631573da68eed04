"""Train the blind estimator of the direct-to-reverberant ratio: `python -m training.reverberation`."""

from collections.abc import Iterator

import numpy as np
import soundfile
import torch
from numpy.random import Generator

from tellapart import timeline
from tellapart.measures.reverberation import MAX_DRR_DB, WEIGHTS_PATH, compute_reverberation_features
from tellapart.records import SAMPLE_RATE, Floats
from training import acoustics, corpus

_MIN_DRR_DB = -4.0
_DRY_EXAMPLE_COUNT = 2  # per session
_WET_EXAMPLE_COUNT = 5
_EXCERPT_SECONDS = (4, 24)
_SNR_RANGE_DB = (18, 55)
_MIN_SPEECH_SECONDS = 2
_HIDDEN_SIZE = 32
_STEP_COUNT = 1500
_WEIGHT_PENALTY = 0.05


def _simulate_example(session: Floats, drr_db: float | None, rng: Generator) -> list[Floats]:
    """Return the speech segments of a random excerpt in a synthetic room, or dry if `drr_db` is None."""
    sample_count = int(SAMPLE_RATE * rng.uniform(*_EXCERPT_SECONDS))
    samples = session[rng.integers(max(1, len(session) - sample_count)) :][:sample_count]
    if drr_db is not None:
        responses = acoustics.load_room_responses()
        response = responses[rng.integers(len(responses))] * np.float32(10 ** (-drr_db / 20))
        response[0] = 1
        samples = acoustics.convolve(samples, response)
    noise = np.convolve(rng.normal(size=len(samples)), rng.uniform(0, 0.9) ** np.arange(16), "same")
    samples = (samples + noise / noise.std() * samples.std() * 10 ** (-rng.uniform(*_SNR_RANGE_DB) / 20)).astype("f4")
    spans = timeline.filter_by_duration(corpus.detect_speech(samples), 0.25)
    return [samples[start:end] for start, end in timeline.seconds_to_index(spans, SAMPLE_RATE)]


def _generate_examples() -> Iterator[np.ndarray]:
    """Yield rows of: whether the speaker is held out, the DRR, and the features."""
    rng = np.random.default_rng(0)
    for path in sorted(corpus.get_data_directory().glob("voices/train/*/*")):
        session, _ = soundfile.read(path, frames=40 * SAMPLE_RATE, dtype="float32")
        for drr_db in [*[None] * _DRY_EXAMPLE_COUNT, *rng.uniform(_MIN_DRR_DB, MAX_DRR_DB, _WET_EXAMPLE_COUNT)]:
            segments = _simulate_example(session, drr_db, rng)
            if sum(map(len, segments)) >= _MIN_SPEECH_SECONDS * SAMPLE_RATE:
                target_db = MAX_DRR_DB if drr_db is None else drr_db
                yield np.r_[corpus.is_held_out(path.parent.name), target_db, compute_reverberation_features(segments)]


def load_examples() -> Floats:
    if not (cache_path := corpus.get_work_directory() / "reverberation-examples.npy").exists():
        np.save(cache_path, np.array(list(_generate_examples()), np.float32))
    return np.load(cache_path)


def main() -> None:
    examples = torch.from_numpy(load_examples())
    is_held_out, targets, features = examples[:, 0] > 0, examples[:, 1], examples[:, 2:]
    mean, scale = features.mean(0), features.std(0)
    inputs = (features - mean) / scale
    torch.manual_seed(0)
    hidden, output = torch.nn.Linear(inputs.shape[1], _HIDDEN_SIZE), torch.nn.Linear(_HIDDEN_SIZE, 1)
    network = torch.nn.Sequential(hidden, torch.nn.ReLU(), output, torch.nn.Flatten(0))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEP_COUNT)
    for _ in range(_STEP_COUNT):
        loss = torch.nn.functional.mse_loss(network(inputs[~is_held_out]), targets[~is_held_out])
        optimizer.zero_grad()
        (loss + _WEIGHT_PENALTY * (hidden.weight.square().sum() + output.weight.square().sum())).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        errors = (network(inputs) - targets)[is_held_out]
        print(f"RMS error on {len(errors)} examples of held-out speakers: {errors.square().mean().sqrt():.2f} dB")
        np.savez(
            WEIGHTS_PATH,
            hidden_weight=(hidden.weight / scale).numpy(),
            hidden_bias=(hidden.bias - hidden.weight @ (mean / scale)).numpy(),
            output_weight=output.weight[0].numpy(),
            output_bias=output.bias[0].numpy(),
        )


if __name__ == "__main__":
    main()
