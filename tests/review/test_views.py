"""The overview, the review list, the role grid, a person and the history, in Chromium."""

import getpass
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

import tellapart
from tellapart.records import Turn
from tests.review.conftest import MARKUP
from tests.review.page_actions import (
    activate_control,
    delay_saves,
    expect_notification,
    focus_by_tab,
    press_keys,
    wait_until_saved,
    wait_until_updated,
)
from tests.study.study_files import read_column, read_labels, read_table

FIND_LAYOUT_FAULTS = """() => {
    const queryAll = (selector) => [...document.querySelectorAll(selector)];
    const getTop = (element) => element.getBoundingClientRect().top;
    const isClipped = (box) => box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1;
    const isMisaligned = (header, index) => Math.abs(getTop(header) - getTop(queryAll(".lane")[index])) > 1;
    const faults = [
        ...queryAll(".lane-header, .question, .speaker-row, .role-row, .edit-panel").filter(isClipped),
        ...queryAll(".lane-header").filter(isMisaligned),
        ...queryAll(".speaker-row > div").filter((text) => text.clientWidth < 150),
    ];
    if (document.documentElement.scrollWidth > innerWidth) faults.push(document.documentElement);
    return faults.map((element) => element.className || element.tagName);
}"""


@pytest.fixture
def study_with_questions(annotated_study):
    """Each recording has a third voice, too short to have a role."""
    for name in ("visit1", "visit2"):
        tellapart.fix(annotated_study, recording=name, assign=(0, 0.6, "new"), jobs=1)
    return annotated_study


def test_overview_shows_markup_as_text_and_sorts_filters_and_searches(open_page, annotated_template):
    page = open_page(annotated_template)
    rows, names = page.locator("tbody tr"), page.locator("tbody .title > a")
    expect(page.locator(".strip")).to_have_count(2)
    expect(rows.first).to_contain_text(f"{MARKUP}.wav cannot be read as audio")
    expect(rows.filter(has_text="visit1")).to_contain_text(f"site: {MARKUP}")
    assert not page.locator("main script, main img").count()
    ascending = names.all_inner_texts()
    activate_control(page, "button", "Recording")
    expect(names).to_have_text(ascending[::-1])
    for query, expected in (("evry", "visit2"), ("visit2.wav", "visit2"), ("failed", ascending[0])):
        press_keys(page, "Escape", "/", *query)
        expect(names).to_have_text([expected])
    press_keys(page, "Control+a", "Backspace", "Tab", "End")
    expect(rows).to_have_count(1)
    activate_control(page, "link", "script")
    expect(page.locator(".error-text.card")).to_contain_text(MARKUP)


def test_failures_come_first(open_page, diarized_template, tmp_path):
    page = open_page(diarized_template)
    page.get_by_role("button", name="Quality").click()
    expect(page.locator("[aria-sort=descending]")).to_have_text("Quality")
    expect(page.locator("tbody tr").first).to_contain_text("Failed")

    for name in ("first", "second"):
        (tmp_path / f"{name}.wav").write_text(f"{name} is not audio")
    tellapart.run(sorted(tmp_path.glob("*.wav")), tmp_path / "study", voiceprint="builtin", jobs=1)
    page = open_page(tmp_path / "study", "review")
    expect(page.locator("h1")).to_have_text("2 recordings failed")
    expect(page.locator(".failures")).to_contain_text("second.wav cannot be read as audio")
    page.get_by_role("link", name="Recordings").click()
    expect(page.locator(".heading .badge")).to_have_text(["2 failed"])


def test_key_pressed_just_after_an_answer_does_not_answer_the_next_question(open_page, study_with_questions):
    page = open_page(study_with_questions, "review")
    expect(page.locator("h1")).to_have_text("Question 1 of 2")
    # Pressed from within the page, at the moment when the next question appears, however slow the machine is.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        if (!document.querySelector("h1").textContent.endsWith("of 1")) return;
        observer.disconnect();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "o", bubbles: true }));
    }).observe(document.querySelector("main"), { childList: true })""")
    with delay_saves(page):
        press_keys(page, "o", "o")
    expect(page.locator("h1")).to_have_text("Question 1 of 1")
    wait_until_updated(page)
    assert len(tellapart.corrections(study_with_questions)) == 6

    expect(page.locator(".answer").first).to_be_enabled()
    with expect_notification(page, "has the role other"):
        press_keys(page, "o")
    expect(page.locator(".question")).to_have_count(0)


def test_views_are_readable_in_a_narrow_window_with_large_text(open_page, study_with_questions):
    page = open_page(study_with_questions)
    page.set_viewport_size({"width": 683, "height": 768})
    views = {"recording/2": ".lane", "review": ".question", "roles": ".role-row", "people": "td", "person/1": ".visits"}
    for font_size in ("", "22px"):
        page.evaluate("size => { document.documentElement.style.fontSize = size }", font_size)
        for route, selector in (views | {"corrections": "time", "recordings": ".strip"}).items():
            page.evaluate("route => { location.hash = route }", route)
            page.wait_for_selector(selector)
            assert page.evaluate(FIND_LAYOUT_FAULTS) == [], (route, font_size)


def test_role_grid_confirms_and_swaps_by_keyboard(open_page, serve_study, diarized_study):
    recordings = serve_study(diarized_study).fetch_json("study")["recordings"]
    proposed_roles = {
        (recording["name"], str(speaker["personId"])): speaker["suggestedRole"] or speaker["role"]
        for recording in recordings
        for speaker in recording["speakers"]
    }
    page = open_page(diarized_study, "roles")
    confirmed_name, swapped_name = page.locator(".role-row a").all_inner_texts()
    press_keys(page, "Space")
    expect(page.locator(".role-cell.playing")).to_contain_text("doctor")
    with delay_saves(page):
        press_keys(page, "y")
    expect(page.locator(".role-row").first).to_contain_text("Confirmed")
    expect(page.locator(".role-row[aria-current]")).to_contain_text(swapped_name)
    expect(page.get_by_role("button", name="Swap")).to_be_enabled()
    with expect_notification(page):
        press_keys(page, "s")
    wait_until_updated(page)

    for row in read_table(diarized_study / "voices.csv"):
        assert row["role"] in ("doctor", "patient")
        assert (row["role"] == proposed_roles[row["recording"], row["person"]]) == (row["recording"] == confirmed_name)
    assert "1" not in read_column(diarized_study / "recordings.csv", "checked")


def test_role_grid_does_not_propose_a_second_doctor_or_patient(open_page, study_with_questions):
    page = open_page(study_with_questions, "roles")
    expect(page.locator(".role-row").first.locator(".label")).to_have_text(["doctor", "patient", "unknown"])


def test_person_has_plots_with_dates_and_values_and_can_be_detached_and_merged(open_page, annotated_study):
    tellapart.measure(annotated_study, jobs=1)
    doctor = read_labels(annotated_study, "visit1")[0]
    rows = read_table(annotated_study / "measures.csv")
    page = open_page(annotated_study, "people")
    activate_control(page, "link", doctor)
    plot = page.locator("figure", has_text="speech share")
    expect(plot).to_contain_text(re.compile("03-05.*2024.*11-20.*2024"))
    expected_shares = [float(row["speech_share"]) for row in rows if row["label"] == doctor]
    assert list(map(float, plot.locator(".point-value").all_text_contents())) == pytest.approx(
        expected_shares, abs=0.002
    )

    with expect_notification(page):
        page.get_by_role("button", name="Detach").last.click()
    wait_until_updated(page)
    detached = read_labels(annotated_study, "visit2")[0]
    assert detached != doctor
    assert set(read_column(annotated_study / "measures.csv", "label")) == set(
        read_column(annotated_study / "voices.csv", "label")
    )

    page.evaluate("id => { location.hash = `person/${id}` }", int(detached.partition("_")[2]))
    expect(page.locator("h1")).to_have_text(detached)
    page.get_by_label("Is this the same person as").select_option(str(int(doctor.partition("_")[2])))
    with expect_notification(page, f"{detached} is now {doctor}"):
        activate_control(page, "button", "Merge them")
    expect(page.locator("h1")).to_have_text(doctor)


def test_history_says_who_what_and_when_in_words_that_stay(open_page, annotated_study):
    doctor, patient = read_labels(annotated_study, "visit1")
    tellapart.fix(
        annotated_study,
        recording="visit1",
        annotation=[Turn(0, 3, doctor), Turn(4, 9, patient), Turn(10, 20, doctor)],
        jobs=1,
    )
    page = open_page(annotated_study, "recording/2")
    press_keys(page, "ArrowDown", "b", "Escape", "g", *"25\n", "i", "a")
    wait_until_updated(page)
    tellapart.fix(annotated_study, role=(patient, "other"), jobs=1)

    page.evaluate("dispatchEvent(new Event('focus'))")
    activate_control(page, "link", "Corrections")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(7)
    assert rows.nth(1).locator("td").all_inner_texts()[1:4] == [
        "visit1",
        f"25.00 to 26.00 s given to {doctor}",
        getpass.getuser(),
    ]
    expect(rows.nth(2)).to_contain_text(f"0.00 to 3.00 s given to {patient}")
    created_at = datetime.fromisoformat(rows.first.locator("time").get_attribute("datetime"))
    assert 0 <= (datetime.now(UTC) - created_at).total_seconds() < 600
    focus_by_tab(page, rows.first.get_by_role("button", name="Undo"))
    press_keys(page, "Enter")
    wait_until_saved(page)
    expect(rows).to_have_count(6)
