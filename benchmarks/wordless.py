"""Word accuracy of a speech recogniser on prosody audio. Requires PyTorch and transformers; downloads whisper-tiny."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from benchmarks import sets
from benchmarks.page import publish
from benchmarks.prepare.files import read_rows
from tellapart.audio.mixdown import Mixdown, extract_spans
from tellapart.measures.prosody import synthesize_prosody
from tellapart.records import SAMPLE_RATE, Floats, Track

MODEL_NAME = "openai/whisper-tiny"
CLIP_SPAN = (60.0, 88.0)  # seconds of each recording; the model's input is limited to 30 s


def _tokenize(text: str) -> list[str]:
    return re.findall(r"[a-z0-9']+", text.lower())


def _load_clips() -> Iterator[tuple[Floats, list[str]]]:
    [directory], (start, end) = sets.get_set_directories("osce"), CLIP_SPAN
    for path in sorted((directory / "audio").iterdir()):
        rows = read_rows(directory / "reference" / f"{path.stem}.words.tsv", "\t")
        words = [row["word"] for row in rows if start <= float(row["start"]) < end]
        yield next(extract_spans(Mixdown([Track(path)]), [CLIP_SPAN])), _tokenize(" ".join(words))


def _count_correct_words(reference: list[str], hypothesis: list[str]) -> int:
    """Insertions are not penalised, which favours the recogniser."""
    matcher = SequenceMatcher(None, reference, hypothesis, autojunk=False)
    return sum(block.size for block in matcher.get_matching_blocks())


def main() -> None:
    processor = WhisperProcessor.from_pretrained(MODEL_NAME)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL_NAME)

    def transcribe(samples: Floats) -> list[str]:
        features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=160)
        return _tokenize(processor.batch_decode(tokens, skip_special_tokens=True)[0])

    clips = list(_load_clips())
    word_count = sum(len(words) for _, words in clips)
    correct_counts = {
        "original": sum(_count_correct_words(words, transcribe(samples)) for samples, words in clips),
        "hum": sum(_count_correct_words(words, transcribe(synthesize_prosody(samples))) for samples, words in clips),
    }
    rows = [[name, word_count, count, 100 * count / word_count] for name, count in correct_counts.items()]
    publish("wordless", ["audio", "words said", "words right", "%"], rows)


if __name__ == "__main__":
    main()
