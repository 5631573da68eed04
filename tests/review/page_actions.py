"""Operate the page through keyboard and mouse, and read what it and the study's files show."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

from tellapart.formats import annotations

DEFAULT_VIEW_SECONDS = 30

# `page.route` can miss a request that is sent just after it is set, so the page's own `fetch` is wrapped.
_HOLD_FIRST_SAVE = """() => {
    const originalFetch = window.fetch;
    window.fetch = async (url, options) => {
        if (String(url).endsWith("api/corrections")) {
            window.fetch = originalFetch;
            document.documentElement.setAttribute("data-save-held", "");
            await new Promise((resolve) => (window.releaseSave = resolve));
            document.documentElement.removeAttribute("data-save-held");
        }
        return originalFetch(url, options);
    };
}"""


def wait_until_saved(page):
    page.wait_for_selector("body:not([aria-busy])")


def wait_until_updated(page):
    """Wait until the study's files hold every saved correction."""
    page.wait_for_selector("body:not([aria-busy], [data-updating])")


@contextmanager
def expect_notification(page, text="Saved"):
    """The body sends one change. Wait until it is displayed, and check that the notification contains `text`."""
    with page.expect_response(lambda response: response.request.method == "POST"):
        yield
    wait_until_saved(page)
    notification = page.inner_text("#notifications")
    assert text in notification, notification


@contextmanager
def delay_saves(page):
    """Hold back the first save that the body starts until the body ends, as a slow server would."""
    page.evaluate(_HOLD_FIRST_SAVE)
    yield
    page.wait_for_selector("html[data-save-held]", state="attached")
    page.evaluate("() => window.releaseSave()")
    wait_until_saved(page)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def seek_to(page, time):
    press_keys(page, "g")
    page.keyboard.type(f"{time}\n")


def select_interval(page, start, end):
    press_keys(page, "Escape")
    for key, time in (("i", start), ("o", end)):
        seek_to(page, time)
        press_keys(page, key)


def select_turn_at(page, time):
    press_keys(page, "Escape")
    seek_to(page, time)
    press_keys(page, "ArrowDown")


def drag_between(page, start, end, selector):
    """Drag from time `start` to time `end` in the default view, at the height of the element `selector`."""
    timeline, row = (page.locator(name).first.bounding_box() for name in (".timeline", selector))
    start_x, end_x = (timeline["x"] + timeline["width"] * time / DEFAULT_VIEW_SECONDS for time in (start, end))
    page.mouse.move(start_x, y := row["y"] + row["height"] / 2)
    page.mouse.down()
    page.mouse.move(end_x, y)
    page.mouse.up()


def focus_by_tab(page, control):
    expect(control).to_be_visible()
    for _ in range(100):
        if control.evaluate("control => control === document.activeElement"):
            return
        press_keys(page, "Tab")
    raise AssertionError(f"The Tab key does not reach {control}.")


def activate_control(page, role, name):
    focus_by_tab(page, page.get_by_role(role, name=name).first)
    press_keys(page, "Enter")


def parse_tooltips(tooltips):
    """Return the start, end and subject that each tooltip of the timeline states, in time order."""
    matches = (re.fullmatch(r"(.*), 0:([\d.]+) to 0:([\d.]+)", tooltip) for tooltip in tooltips)
    return sorted((float(match[2]), float(match[3]), match[1]) for match in matches)


def read_displayed(page, selector=".turn"):
    return parse_tooltips(page.locator(selector).evaluate_all("elements => elements.map(element => element.title)"))


def read_turns(study, recording="visit1"):
    """Return the start, end and label of each turn in the RTTM file, in time order."""
    turns = annotations.read_annotation(study / "rttm" / f"{recording}.rttm")
    return sorted((round(turn.start, 3), round(turn.end, 3), turn.speaker) for turn in turns)
