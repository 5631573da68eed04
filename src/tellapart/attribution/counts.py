"""Reduce a transcript to the counts that serve as evidence for roles."""

import re
from collections.abc import Sequence
from itertools import groupby

from tellapart.attribution.alignment import Utterance
from tellapart.formats.transcripts import SENTENCE_END, join_texts
from tellapart.identity.text_evidence import TextCounts

_WORD = re.compile(r"[^\W\d_]+")  # it splits a contraction, so I'm counts as I
_QUESTION_MARK = re.compile(r"[?\uff1f\u061f]")
_FIRST_PERSON = frozenset({"i", "me", "my", "mine", "myself"})
_SECOND_PERSON = frozenset({"you", "your", "yours", "yourself"})
# Frequent in English and rare in other languages, in some of which `i` and `me` are words too.
_ENGLISH_MARKERS = frozenset({"the", "and", "you", "that", "it", "have", "what", "with", "this", "your", "any", "but"})
_MIN_ENGLISH_MARKER_SHARE = 0.05


def count_text(texts: Sequence[tuple[float, float, str]]) -> list[TextCounts]:
    """Return the counts for each (start, end, text) of one transcript.

    Words are counted only in English, and sentences only if the transcript marks questions. Otherwise they are 0.
    """
    words_by_text = [_WORD.findall(text.casefold()) for *_, text in texts]
    marker_count = sum(word in _ENGLISH_MARKERS for words in words_by_text for word in words)
    is_english = marker_count >= _MIN_ENGLISH_MARKER_SHARE * sum(map(len, words_by_text))
    has_questions = any(_QUESTION_MARK.search(text) for *_, text in texts)
    rows = []
    for (start, end, text), words in zip(texts, words_by_text, strict=True):
        english_words = words if is_english else []
        sentence_ends = SENTENCE_END.findall(text) if has_questions else []
        rows.append(
            TextCounts(
                start,
                end,
                word_count=len(english_words),
                first_person_count=sum(word in _FIRST_PERSON for word in english_words),
                second_person_count=sum(word in _SECOND_PERSON for word in english_words),
                sentence_count=len(sentence_ends),
                question_count=sum(bool(_QUESTION_MARK.search(mark)) for mark in sentence_ends),
            )
        )
    return rows


def count_utterances(utterances: Sequence[Utterance]) -> list[TextCounts]:
    """Return the counts for each run of consecutive utterances that have the same, known speaker."""
    runs = [list(run) for speaker, run in groupby(utterances, lambda utterance: utterance.speaker) if speaker]
    texts = [join_texts(token.text for utterance in run for token in utterance.tokens) for run in runs]
    return count_text([(run[0].start, run[-1].end, text) for run, text in zip(runs, texts, strict=True)])
