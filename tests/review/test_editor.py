"""The editor of a recording, in Chromium.

visit1 starts with the doctor's turns 0.89-3.10 and 3.41-5.01 s, then the patient's 5.46-7.56, 7.94-8.40, 8.82-12.96 s.
"""

import random

import pytest
from playwright.sync_api import expect

import tellapart
from tellapart import timeline
from tests.review.page_actions import (
    activate_control,
    delay_saves,
    drag_between,
    expect_notification,
    focus_by_tab,
    press_keys,
    read_displayed,
    read_turns,
    seek_to,
    select_interval,
    select_turn_at,
    wait_until_saved,
    wait_until_updated,
)
from tests.study.study_files import hash_outputs, read_column, read_labels, read_source_spans, read_speech_spans


@pytest.fixture
def editor(open_page, annotated_study):
    return open_page(annotated_study, "recording/2")


@pytest.fixture
def labels(annotated_template):
    """The doctor's and the patient's, whose keys are A and B."""
    return read_labels(annotated_template, "visit1")


def read_audio_spans(study, label):
    path = study / "audio" / label / "visit1.csv"
    return read_source_spans(path) if path.exists() else timeline.union()


def test_keyboard_edits_reach_the_files_and_undo_restores_their_bytes(editor, annotated_study, labels):
    original_hashes = hash_outputs(annotated_study)
    select_turn_at(editor, 1.4)
    seek_to(editor, 1.4)
    with expect_notification(editor, "0.51 s removed"):
        press_keys(editor, "i")
    seek_to(editor, 2.4)
    with expect_notification(editor, "split at 2.40 s"):
        press_keys(editor, "s")
    select_interval(editor, 3.41, 7.56)
    with expect_notification(editor, "3.41 to 7.56 s excluded. 3.70 s removed"):
        press_keys(editor, "x")
    with expect_notification(editor, "checked"):
        press_keys(editor, "m")
    wait_until_updated(editor)

    assert read_turns(annotated_study)[:3] == [(1.4, 2.4, labels[0]), (2.4, 3.1, labels[0]), (7.94, 8.4, labels[1])]
    assert [marker[:2] for marker in read_displayed(editor, ".marker.excluded")] == [(3.41, 7.56)]
    assert not any(
        len(timeline.intersect(read_audio_spans(annotated_study, label), [(3.41, 7.56)])) for label in labels
    )
    assert read_column(annotated_study / "recordings.csv", "checked")[1:] == ["1", "0"]
    press_keys(editor, "u", "Control+z", "u", "Control+z")
    wait_until_updated(editor)
    expect(editor.get_by_role("button", name="Undo")).to_be_disabled()
    assert hash_outputs(annotated_study) == original_hashes


def test_edits_and_undo_during_a_save_are_queued_in_order(editor, annotated_study, labels):
    with delay_saves(editor):
        select_turn_at(editor, 6)
        press_keys(editor, "a", "ArrowDown", "a", "ArrowDown", "a", "u")
    assert [label for _, _, label in read_displayed(editor)[2:5]] == [labels[0], labels[0], labels[1]]

    with delay_saves(editor):
        select_turn_at(editor, 1)
        press_keys(editor, "a", "u", "b")
    assert "changes nothing" in editor.inner_text("#notifications")
    wait_until_updated(editor)
    expected = [labels[1], labels[0], labels[0], labels[0], labels[1]]
    assert [label for _, _, label in read_turns(annotated_study)[:5]] == expected


def test_selection_that_touches_a_turn_becomes_a_whole_turn(editor, annotated_study, labels):
    drag_between(editor, 12.5, 13.3, ".signal")
    with expect_notification(editor, "0.46 s moved between voices, 0.34 s added"):
        editor.locator(".edit-panel").get_by_role("button", name="doctor").click()
    wait_until_updated(editor)
    assert read_turns(annotated_study)[4:6] == [(8.82, 12.5, labels[1]), (12.5, 13.3, labels[0])]
    assert [12.5, 13.3] in read_audio_spans(annotated_study, labels[0]).round(3).tolist()


def test_dragged_edge_moves_the_shared_boundary_and_overlaps_only_on_request(editor, annotated_study, labels):
    editor.locator("[data-turn='1']").click()
    with expect_notification(editor, "1.54 s moved between voices, 0.45 s added"):
        drag_between(editor, 5.01, 7, ".handle")
    assert read_displayed(editor)[1:3] == [(3.41, 7, labels[0]), (7, 7.56, labels[1])]
    with expect_notification(editor, "1.00 s moved between voices"):
        drag_between(editor, 7, 6, ".handle")
    assert read_displayed(editor)[1:3] == [(3.41, 6, labels[0]), (6, 7.56, labels[1])]

    press_keys(editor, "w")
    with expect_notification(editor, "1.00 s of overlap left out of the audio"):
        drag_between(editor, 6, 7, ".handle")
    assert read_displayed(editor, ".marker")[0] == (6, 7, "Overlap, left out of the audio")
    wait_until_updated(editor)
    assert [7, 7.56] in read_audio_spans(annotated_study, labels[1]).round(3).tolist()


def test_edge_moves_across_a_split_is_refused_in_an_exclusion_and_stops_at_the_other_edge(editor, labels):
    select_turn_at(editor, 9)
    seek_to(editor, 11)
    press_keys(editor, "s")
    seek_to(editor, 10)
    press_keys(editor, "i")
    wait_until_saved(editor)
    assert read_displayed(editor)[4:6] == [(8.82, 10, labels[1]), (10, 12.96, labels[1])]

    select_interval(editor, 13, 13.5)
    press_keys(editor, "x")
    wait_until_saved(editor)
    select_turn_at(editor, 11)
    with expect_notification(editor, "cannot extend into 13.00 to 13.20 s"):
        drag_between(editor, 12.96, 13.2, ".handle")
    expect(editor.locator(".edit-panel")).to_contain_text("0:10.00 to 0:12.96")

    with expect_notification(editor):
        drag_between(editor, 12.96, 6, ".handle")
    assert read_displayed(editor)[2:6] == [
        (5.46, 7.56, labels[1]),
        (7.94, 8.4, labels[1]),
        (8.82, 10, labels[1]),
        (10, 10.05, labels[1]),
    ]


@pytest.mark.parametrize("seed", [1, 2])
def test_page_rttm_and_time_maps_agree_after_random_edits(editor, annotated_study, seed):
    rng = random.Random(seed)
    press_keys(editor, "-")
    for _ in range(2):
        for _ in range(10):
            start = round(rng.uniform(0, 30), 1)
            if rng.random() < 0.6:
                select_turn_at(editor, start)
                seek_to(editor, round(start + rng.uniform(0, 3), 1))
            else:
                select_interval(editor, start, round(start + rng.uniform(0.2, 3), 1))
            press_keys(editor, *rng.choice(["a", "b", "n", "i", "o", "s", "x", "Delete", "u", "w+a", "w+o"]).split("+"))
        wait_until_updated(editor)

        turns = read_displayed(editor)
        assert turns == read_turns(annotated_study)
        omitted = [marker[:2] for marker in read_displayed(editor, ".marker")]
        for label in editor.locator(".lane-header .label").all_inner_texts():
            expected = timeline.subtract([turn[:2] for turn in turns if turn[2] == label], omitted)
            assert read_audio_spans(annotated_study, label).round(3).tolist() == expected.round(3).tolist()
    assert len(tellapart.corrections(annotated_study)) > 9


def test_space_presses_the_focused_button_and_otherwise_plays(open_page, annotated_template):
    page = open_page(annotated_template, "recording/2")
    focus_by_tab(page, page.get_by_role("button", name="Number of voices"))
    press_keys(page, "Space")
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(page.locator("[aria-pressed=true]")).to_have_count(0)
    press_keys(page, "Escape")
    page.get_by_title("Zoom in").click()
    press_keys(page, "Space")
    expect(page.locator("[aria-pressed=true]")).to_contain_text("Play")


def test_speaker_plays_alone(open_page, annotated_template, labels):
    page = open_page(annotated_template, "recording/2")
    spans = read_speech_spans(annotated_template, "visit1", labels[1])
    page.evaluate("""() => {
        const start = AudioBufferSourceNode.prototype.start;
        window.playedDurations = [];
        AudioBufferSourceNode.prototype.start = function (time) {
            playedDurations.push(this.buffer.duration);
            start.call(this, time);
        };
    }""")
    press_keys(page, "2")
    expect(page.get_by_label("Go to a time")).not_to_have_value("0:00.00")
    press_keys(page, "2")
    expect(page.locator("[aria-pressed=true]")).to_have_count(0)
    assert float(page.get_by_label("Go to a time").input_value().partition(":")[2]) >= spans[0, 0] - 0.01 > 1
    assert page.evaluate("playedDurations")[:2] == pytest.approx(spans[:2, 1] - spans[:2, 0], abs=0.01)


def test_spectrogram_and_pitch_are_drawn_where_there_is_speech(open_page, annotated_template):
    page = open_page(annotated_template, "recording/2")
    canvas = page.locator("canvas[aria-label^=Spectrogram][aria-busy=false]")
    summarize_pixels = """(canvas, [start, end]) => {
        const [left, width] = [start, end - start].map((time) => Math.round((canvas.width * time) / 30));
        const { data } = canvas.getContext("2d").getImageData(left, 0, width, canvas.height);
        const sumChannel = (channel) => data.reduce((sum, value, index) => sum + value * (index % 4 === channel), 0);
        return { opacity: sumChannel(3) / data.length, blue: (sumChannel(2) - sumChannel(0)) / data.length };
    }"""
    silence, speech = (canvas.evaluate(summarize_pixels, interval) for interval in ([0, 0.7], [1, 3]))
    assert speech["opacity"] > 2 * silence["opacity"]
    assert speech["blue"] > silence["blue"] == 0


def test_stale_tab_does_not_overwrite_and_reloads(open_page, annotated_study, labels):
    first_tab, second_tab = (open_page(annotated_study, "recording/2") for _ in range(2))
    for tab in (first_tab, second_tab):
        press_keys(tab, "ArrowDown")
    with expect_notification(first_tab):
        press_keys(first_tab, "b")
    with delay_saves(second_tab):
        press_keys(second_tab, "x", "ArrowDown", "x")
    assert "has changed" in second_tab.inner_text("#notifications")
    wait_until_updated(second_tab)  # otherwise `corrections` finishes the pending work, which is another change
    assert len(tellapart.corrections(annotated_study)) == 4
    assert read_displayed(second_tab)[0][2] == labels[1]
    with expect_notification(second_tab):
        press_keys(second_tab, "x")
    first_tab.evaluate("dispatchEvent(new Event('focus'))")
    expect(first_tab.locator(".marker.excluded")).to_have_count(1)


def test_role_is_set_from_a_lane_header(editor, annotated_study, labels):
    activate_control(editor, "button", "Set role")
    expect(editor.get_by_role("dialog")).to_be_visible()
    with expect_notification(editor, f"{labels[0]} is now other"):
        press_keys(editor, "o")
    expect(editor.get_by_role("dialog")).to_have_count(0)
    wait_until_updated(editor)
    assert read_labels(annotated_study, "visit1")[0].startswith("other")


def test_new_analysis_clears_the_check_and_undo_restores_it(open_page, diarized_study):
    page = open_page(diarized_study, "recording/2")
    with expect_notification(page):
        press_keys(page, "m")
    wait_until_updated(page)
    checked_hashes = hash_outputs(diarized_study)
    with expect_notification(page, "analysed again for 3 voices"):
        press_keys(page, "v", "+")
    expect(page.locator(".lane")).to_have_count(3)
    expect(page.locator(".badge.checked")).to_have_count(0)
    wait_until_updated(page)
    assert "1" not in read_column(diarized_study / "recordings.csv", "checked")
    assert not any("checked" in evidence for evidence in read_column(diarized_study / "voices.csv", "evidence"))

    with expect_notification(page, "Undone"):
        press_keys(page, "u")
    wait_until_updated(page)
    assert hash_outputs(diarized_study) == checked_hashes
