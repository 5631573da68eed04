"""The main paths in Firefox, through WebDriver."""

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import tellapart
from benchmarks import browser
from tests.review.page_actions import DEFAULT_VIEW_SECONDS, parse_tooltips, read_turns
from tests.study.study_files import read_labels

IS_SAVED = "body:not([aria-busy])"
IS_UPDATED = "body:not([aria-busy], [data-updating])"


@pytest.fixture
def firefox():
    if not (browser.FIREFOX_PATH and browser.GECKODRIVER_PATH):
        pytest.skip("firefox-esr or geckodriver is not installed")
    with browser.launch_firefox() as driver:
        yield driver


def wait_for_element(driver, selector):
    return WebDriverWait(driver, browser.TIMEOUT_SECONDS, 0.05).until(
        lambda _: driver.find_element(By.CSS_SELECTOR, selector)
    )


def read_all(driver, selector, property_name):
    script = "return [...document.querySelectorAll(arguments[0])].map((element) => element[arguments[1]])"
    return driver.execute_script(script, selector, property_name)


def send_keys(driver, *keys):
    ActionChains(driver).send_keys(*keys).perform()


def test_review_workflows_run_in_firefox(firefox, serve_study, annotated_study):
    doctor, patient = read_labels(annotated_study, "visit1")
    firefox.get(serve_study(annotated_study).address)
    wait_for_element(firefox, ".strip")
    send_keys(firefox, "/", "visit1.wav")
    assert read_all(firefox, "tbody .title > a", "textContent") == ["visit1"]

    firefox.find_element(By.LINK_TEXT, "visit1").click()
    wait_for_element(firefox, "canvas[aria-label^=Spectrogram][aria-busy=false]")
    wait_for_element(firefox, "[data-turn='1']").click()
    drag_pixels = round(wait_for_element(firefox, ".timeline").rect["width"] * 2 / DEFAULT_VIEW_SECONDS)
    ActionChains(firefox).drag_and_drop_by_offset(wait_for_element(firefox, ".handle.end"), drag_pixels, 0).perform()
    send_keys(firefox, Keys.ESCAPE, "g8", Keys.ENTER, Keys.ARROW_DOWN, "a", Keys.ARROW_DOWN, "xu")
    send_keys(firefox, Keys.ESCAPE, "g0", Keys.ENTER, "ig0.6", Keys.ENTER, "on")
    wait_for_element(firefox, IS_UPDATED)
    displayed = parse_tooltips(read_all(firefox, ".turn", "title"))
    assert displayed == read_turns(annotated_study)[: len(displayed)]
    assert [label for _, _, label in displayed[1:6]] == [doctor, doctor, patient, doctor, patient]
    assert displayed[2][1] == displayed[3][0] == pytest.approx(7, abs=0.1)

    send_keys(firefox, Keys.SPACE)
    wait_for_element(firefox, ".primary[aria-pressed=true]")
    firefox.find_element(By.PARTIAL_LINK_TEXT, "Review list").click()
    wait_for_element(firefox, ".answer:enabled")
    send_keys(firefox, "o")
    wait_for_element(firefox, IS_SAVED)
    firefox.find_element(By.PARTIAL_LINK_TEXT, "Roles").click()
    wait_for_element(firefox, ".role-row")
    send_keys(firefox, "s")
    wait_for_element(firefox, IS_UPDATED)
    assert [label.partition("_")[0] for label in read_labels(annotated_study, "visit1")] == [
        "other",
        "patient",
        "doctor",
    ]

    for link_text, selector in (("People", "td .label"), (doctor, ".visits"), ("Corrections", "time")):
        firefox.find_element(By.PARTIAL_LINK_TEXT, link_text).click()
        wait_for_element(firefox, selector)
    assert len(read_all(firefox, "tbody tr", "id")) == len(tellapart.corrections(annotated_study)) == 8
    assert read_all(firefox, "#notifications .error", "textContent") == []
