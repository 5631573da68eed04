"""A simulated reviewer, who knows the reference turns and gives only the answers that the review list offers."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from benchmarks.review_client import Json, RequestError, ReviewClient
from benchmarks.scorer import MIN_REQUIRED_SECONDS, REFERENCE_ROLES
from tellapart import timeline
from tellapart.formats import annotations
from tellapart.records import Diarization


class SimulatedReviewer:
    def __init__(self, address: str, reference_directory: Path) -> None:
        self._client, self._reference_directory = ReviewClient(address), reference_directory
        self._recounted_keys: set[str] = set()
        self._load_study()

    def _load_study(self) -> None:
        """Load the overview, and map each speaker to the reference speaker who talks most in their turns."""
        self._client.wait_until_updated()
        self.study = self._client.fetch_json("study")
        recordings = self.study["recordings"]
        spans = self._client.fetch_json("spans?" + "&".join(f"key={recording['key']}" for recording in recordings))
        self._speakers: dict[tuple[str, str], Json] = {}
        self._audible_persons: dict[str, set[str]] = {}
        for recording in recordings:
            key = recording["key"]
            turns = annotations.read_annotation(self._reference_directory / f"{recording['name']}.rttm")
            reference = Diarization(tuple(turns), 0)
            self._audible_persons[key] = {
                name.partition("-")[2]
                for name in reference.speakers
                if timeline.sum_durations(reference.alone(name)) >= MIN_REQUIRED_SECONDS
            }
            for speaker in recording["speakers"]:
                shared_seconds = {
                    name: timeline.sum_durations(
                        timeline.intersect(spans[key][speaker["speaker"]], reference.spans(name))
                    )
                    for name in reference.speakers
                }
                role, _, person = max(shared_seconds, key=shared_seconds.__getitem__).partition("-")
                truth = {"true_role": REFERENCE_ROLES[role], "true_person": person}
                self._speakers[key, speaker["speaker"]] = speaker | truth

    def count_errors(self) -> int:
        """Return the number of wrong or unknown roles, plus that of wrongly linked or separated pairs of speakers."""
        speakers = self._speakers.values()
        link_errors = sum(
            (first["personId"] == second["personId"]) != (first["true_person"] == second["true_person"])
            for first, second in combinations(speakers, 2)
        )
        return link_errors + sum(speaker["role"] != speaker["true_role"] for speaker in speakers)

    def _choose_key(self, item: Json) -> str | None:
        """Return the key of the true answer, or None if it is not offered."""
        subjects = [self._speakers[key, name] for key, name in item["speakerKeys"]]
        speakers = [speaker for speaker in self._speakers.values() if speaker["recording"] == item["recording"]]
        match item["kind"]:
            case "role":
                names = {
                    speaker["speaker"] for speaker in speakers if speaker["true_person"] == subjects[0]["true_person"]
                }
                join_keys = (
                    answer["key"]
                    for answer in item["answers"]
                    if {answer["request"].get("speaker"), answer["request"].get("to")} <= names
                )
                return next(join_keys, subjects[0]["true_role"][0])
            case "same" | "link":
                return "y" if subjects[0]["true_person"] == subjects[1]["true_person"] else "n"
            case "duplicate":
                return "n"
        return self._choose_key_for_turns(item, speakers)

    def _choose_key_for_turns(self, item: Json, speakers: list[Json]) -> str | None:
        found_persons = {speaker["true_person"] for speaker in speakers}
        true_persons = found_persons | self._audible_persons[item["recording"]]
        if len(true_persons) == len(speakers):
            return "y" if found_persons == true_persons else None
        if item["recording"] in self._recounted_keys or item["kind"] == "clash":
            return None
        return "+" if len(true_persons) > len(speakers) else "-"

    def answer_items(self) -> Iterator[tuple[str, str]]:
        """Answer from the top of the list until no item can be answered. Yield each item's kind and the key."""
        while choice := next(
            ((item, key) for item in self.study["reviewItems"] if (key := self._choose_key(item))), None
        ):
            item, key = choice
            [request] = [answer["request"] for answer in item["answers"] if answer["key"] == key]
            is_recount = request["kind"] == "Count"
            if is_recount:
                self._recounted_keys.add(request["recording"])
            try:
                self._client.save_correction(request)
            except RequestError:
                if not is_recount:
                    raise
            self._load_study()
            if not is_recount and item in self.study["reviewItems"]:
                raise RuntimeError(f"An answered item is still on the list: {item['reason']}")
            yield item["kind"], key
