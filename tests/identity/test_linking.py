import random
from dataclasses import replace

import pytest
from scipy.optimize import brentq

from tellapart.identity import identify_speakers
from tellapart.identity.linking import LinkingConfig, StudyScorer, compute_link_threshold
from tellapart.identity.records import Detach, Differ, LinkState, Merge, SpeakerKey, UserConstraints
from tests.identity.synthetic import (
    create_embedding,
    create_embedding_pair,
    create_recording,
    create_study,
    embed_latent_vector,
    get_latent_vector,
    get_person_id,
    list_persons,
    list_review_speakers,
    list_visits,
    replace_embedding,
)

PAIR_THRESHOLD = compute_link_threshold(4, (1, 1), LinkingConfig())


def create_recording_pair(llr):
    """Return two recordings whose speakers "ann" score `llr`."""
    pairs = zip(create_study("ann one", "ann two"), create_embedding_pair("ann", llr), strict=True)
    return [replace_embedding(recording, "ann", embedding) for recording, embedding in pairs]


def test_each_person_gets_one_id():
    result = identify_speakers(create_study("ann one", "bob two", "ann two", "bob three"))
    assert list_persons(result) == [["ann", "ann"], ["bob", "bob"], ["one"], ["three"], ["two", "two"]]


def test_speakers_of_one_recording_are_never_linked():
    recordings = create_study(*list_visits("ann"), "ann twin")
    recordings[-1] = replace_embedding(recordings[-1], "twin", create_embedding("ann", "twin"))
    result = identify_speakers(recordings)
    assert get_person_id(result, 6, "ann") != get_person_id(result, 6, "twin")


def test_speaker_matching_two_persons_is_linked_to_neither():
    result = identify_speakers(create_study(*list_visits("ann", 3), *list_visits("bob", 3), "ann+bob new"))
    persons = [speakers for speakers in list_persons(result) if "-" not in speakers[0]]
    assert persons == [["ann"] * 3, ["ann+bob"], ["bob"] * 3, ["new"]]


@pytest.mark.parametrize("fields", [{"multi_speaker_score": 1.0}, {"seconds": 2.0}, {"model": "another"}])
def test_unreliable_embedding_is_not_linked(fields):
    recordings = create_study(*list_visits("ann"))
    recordings[0] = replace_embedding(recordings[0], "ann", replace(create_embedding("ann", 0), **fields))
    result = identify_speakers(recordings)
    assert get_person_id(result, 0, "ann") != get_person_id(result, 1, "ann") == get_person_id(result, 2, "ann")


def test_threshold_rises_with_person_count_and_near_miss_is_listed():
    pair = create_recording_pair(PAIR_THRESHOLD + 1.5)
    assert ["ann", "ann"] in list_persons(identify_speakers(pair))
    others = [create_recording(f"more{index}", f"doctor{index % 5} patient{index}") for index in range(300)]
    result = identify_speakers([*pair, *others])
    assert get_person_id(result, 0, "ann") != get_person_id(result, 1, "ann")
    assert list_review_speakers(result, "same") == [{"ann"}]
    assert ["doctor0"] * 60 in list_persons(result)


@pytest.mark.parametrize(("margin", "is_linked"), [(0.5, False), (4, True)])
def test_speaker_far_below_the_cohesion_of_a_person_needs_extra_margin(margin, is_linked):
    config, recordings = LinkingConfig(), create_study(*list_visits("ann"), "similar new")
    keys = [SpeakerKey(recording.key, recording.diarization.speakers[0]) for recording in recordings]
    target_llr = compute_link_threshold(len(recordings), (1, len(recordings) - 1), config) + margin

    def create_recordings(share):
        vector = share * get_latent_vector("ann") + (1 - share) * get_latent_vector("similar")
        return [*recordings[:-1], replace_embedding(recordings[-1], "similar", embed_latent_vector(vector))]

    def compute_llr_error(share):
        return StudyScorer(create_recordings(share), config).score_groups(keys[-1:], keys[:-1]) - target_llr

    result = identify_speakers(create_recordings(brentq(compute_llr_error, 0, 1)))
    assert (get_person_id(result, 6, "similar") == get_person_id(result, 0, "ann")) == is_linked


@pytest.mark.parametrize(("margin", "expected_person_count"), [(0.5, 6), (1.5, 5)])
def test_cohesive_clusters_need_extra_margin_to_merge(margin, expected_person_count):
    threshold = compute_link_threshold(6, (2, 2), LinkingConfig())
    embeddings = dict(zip(("ann", "bob"), create_embedding_pair("ann", threshold + margin), strict=True))
    recordings = [
        replace_embedding(recording, speaker := recording.diarization.speakers[0], embeddings[speaker])
        for recording in create_study("ann one", "ann two", "bob three", "bob four")
    ]
    assert len(list_persons(identify_speakers(recordings))) == expected_person_count


@pytest.mark.parametrize("model", ["shipped", "uncalibrated"])
def test_domain_shift_causes_no_false_link(model):
    def shift_embedding(name, key):
        if model == "shipped":
            return create_embedding(f"{name}+room+language", key)
        return replace(
            create_embedding(name, key), model=model, vector=get_latent_vector(name) + 3 * get_latent_vector("all")
        )

    recordings = [
        replace(recording, embeddings={name: shift_embedding(name, recording.key) for name in recording.embeddings})
        for recording in create_study("ann one", "bob two")
    ]
    assert len(list_persons(identify_speakers(recordings))) == 4


@pytest.mark.parametrize("seed", range(3))
def test_person_ids_are_stable_as_study_grows(seed):
    recordings = create_study(*list_visits("ann", 4), *list_visits("bob", 4), "ann bob-0", "bob ann", "bob new carer")
    random.Random(seed).shuffle(recordings)
    link_state, person_ids = LinkState(), {}
    for recording_count in range(1, len(recordings) + 1):
        result = identify_speakers(recordings[:recording_count], link_state)
        link_state, previous_ids = result.link_state, person_ids
        person_ids = {key: assignment.person_id for key, assignment in result.assignments.items()}
        assert previous_ids.items() <= person_ids.items()
    assert list_persons(result) == list_persons(identify_speakers(recordings))


def test_previous_link_is_kept_and_listed_when_its_score_drops():
    recordings = create_study(*list_visits("ann"))
    before = identify_speakers(recordings)
    recordings[2] = replace_embedding(recordings[2], "ann", create_embedding("bob", 2))
    after = identify_speakers(recordings, before.link_state)
    assert get_person_id(after, 2, "ann") == get_person_id(before, 2, "ann")
    assert [item.speaker_keys[0] for item in after.review_items if item.kind == "link"] == [SpeakerKey("2", "ann")]


def test_constraint_resolves_near_miss_and_undo_restores_ids():
    recordings, keys = create_recording_pair(PAIR_THRESHOLD - 1), (SpeakerKey("0", "ann"), SpeakerKey("1", "ann"))
    before = identify_speakers(recordings)
    assert list_review_speakers(before, "same") == [{"ann"}]
    merged, separated = (
        identify_speakers(recordings, before.link_state, UserConstraints(constraints=[constraint_type(*keys)]))
        for constraint_type in (Merge, Differ)
    )
    assert (get_person_id(merged, 1, "ann"), get_person_id(separated, 1, "ann")) == (1, 3)
    assert not list_review_speakers(merged, "same") + list_review_speakers(separated, "same")
    assert identify_speakers(recordings, merged.link_state).assignments == before.assignments


def test_detached_speaker_gets_new_person_id():
    recordings = create_study(*list_visits("ann", 3))
    constraints = UserConstraints(constraints=[Detach(SpeakerKey("0", "ann"))])
    result = identify_speakers(recordings, identify_speakers(recordings).link_state, constraints)
    assert [get_person_id(result, index, "ann") for index in range(3)] == [5, 1, 1]


def test_restored_speaker_is_not_linked_to_its_replacement():
    recordings = create_study(*list_visits("ann", 3))
    link_state = identify_speakers(recordings).link_state
    absent = {SpeakerKey("0", "ann-0"): link_state.links[SpeakerKey("0", "ann")]}
    links = absent | {key: cluster_id for key, cluster_id in link_state.links.items() if key not in absent}
    result = identify_speakers(recordings, replace(link_state, links=links))
    assert list_persons(result) == [["ann"] * 3, ["ann-0"], ["ann-1"], ["ann-2"]]


def test_merge_within_one_recording_is_rejected():
    constraints = UserConstraints(constraints=[Merge(SpeakerKey("0", "ann"), SpeakerKey("0", "pat"))])
    result = identify_speakers(create_study("ann pat"), None, constraints)
    assert len(list_persons(result)) == 2
    assert list_review_speakers(result, "clash") == [{"ann", "pat"}]


@pytest.mark.parametrize(("constraint_type", "speaker", "expected_count"), [(Merge, "hoarse", 1), (Differ, "ann", 2)])
def test_constraint_on_removed_speaker_applies_to_its_person(constraint_type, speaker, expected_count):
    recordings = [*create_study(*list_visits("ann", 3)), create_recording("extra", f"{speaker} new")]
    constraints = UserConstraints(constraints=[constraint_type(SpeakerKey("extra", speaker), SpeakerKey("0", "ann"))])
    link_state = identify_speakers(recordings, None, constraints).link_state
    result = identify_speakers(recordings[1:], link_state, constraints)
    assert len({get_person_id(result, 1, "ann"), get_person_id(result, "extra", speaker)}) == expected_count


def test_recurring_person_is_linked_despite_domain_shift():
    def shift_embeddings(recording):
        embeddings = {name: create_embedding(f"{name}+language", recording.key) for name in recording.embeddings}
        return replace(recording, embeddings=embeddings)

    recordings = [shift_embeddings(recording) for recording in create_study(*list_visits("ann"), *list_visits("bob"))]
    linked_persons = [speakers for speakers in list_persons(identify_speakers(recordings)) if len(speakers) > 1]
    assert linked_persons == [["ann"] * 6, ["bob"] * 6]


def test_study_of_one_person_is_not_treated_as_domain_shift():
    assert list_persons(identify_speakers(create_study(*["ann"] * 8))) == [["ann"] * 8]


def test_split_speaker_does_not_divide_its_person():
    recordings = create_study(*list_visits("ann"), "ann new fragment")
    for index in range(3):
        recordings[index] = replace_embedding(recordings[index], "ann", create_embedding("ann+ann+hoarse", index))
    embedding = create_embedding("ann+ann+hoarse", "fragment", seconds=20.0)
    recordings[-1] = replace_embedding(recordings[-1], "fragment", embedding)
    assert ["ann"] * 7 in list_persons(identify_speakers(recordings))


@pytest.mark.parametrize(("impurity", "expected_count"), [(5, 6), (25, 5)])
def test_speaker_of_very_impure_recording_is_not_linked(impurity, expected_count):
    first, *others = create_study(*list_visits("ann"))
    first = replace(first, diarization=replace(first.diarization, impurity=impurity))
    assert ["ann"] * expected_count in list_persons(identify_speakers([first, *others]))
