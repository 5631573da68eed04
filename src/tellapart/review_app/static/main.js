// The entry point: the header, the routes and the global event listeners.

import { study } from "./api.js";
import { renderCorrections } from "./corrections_view.js";
import { h } from "./dom.js";
import { renderEditor } from "./editor_view.js";
import { createButton, handleKeydown, releaseButtonFocus } from "./keyboard.js";
import { getErrorMessage, showNotification } from "./notifications.js";
import { renderPerson } from "./person_view.js";
import { renderPersons } from "./persons_view.js";
import { renderRecordings } from "./recordings_view.js";
import { renderReviewList } from "./review_view.js";
import { countSuggestedRecordings, renderRoleGrid } from "./role_grid_view.js";
import { initializeRouter } from "./router.js";
import {
  canUndo,
  findUndoableCorrection,
  isSaving,
  reloadIfChanged,
  reloadStudy,
  undoLatest,
  updateStatus,
} from "./save_queue.js";

const VIEWS = {
  recordings: renderRecordings,
  recording: renderEditor,
  roles: renderRoleGrid,
  review: renderReviewList,
  people: renderPersons,
  person: renderPerson,
  corrections: renderCorrections,
};

/** @param {string} currentView */
function createHeader(currentView) {
  const createTab = (/** @type {string[]} */ viewNames, /** @type {string} */ text, count = 0) => {
    const attributes = { href: `#${viewNames[0]}`, "aria-current": viewNames.includes(currentView) && "page" };
    return h("a", attributes, text, count > 0 && h("span", "count", `${count}`));
  };
  const tabs = [
    createTab(["recordings", "recording"], "Recordings"),
    createTab(["roles"], "Roles", countSuggestedRecordings()),
    createTab(["review"], "Review list", study.reviewItems.length),
    createTab(["people", "person"], "People"),
    createTab(["corrections"], "Corrections", study.corrections.length),
  ];
  const { isUpdating, error } = updateStatus;
  return [
    h("div", "row brand", h("img", { src: "icon.svg", alt: "tellapart" }), h("strong", "user-text", study.name)),
    h("nav", { "aria-label": "Views" }, tabs),
    h(
      "div",
      "row end",
      isUpdating && h("span", "muted", "Updating files…"),
      !isUpdating && error && h("span", { class: "badge failed", title: error }, "Files not updated"),
      study.isWordless && h("span", { class: "badge", title: "You hear and see a hum, never speech" }, "Wordless"),
      createButton("Undo", undoLatest, {
        key: "u",
        disabled: !canUndo(),
        title: findUndoableCorrection()?.description,
      }),
    ),
  ];
}

addEventListener("keydown", handleKeydown);
addEventListener("click", releaseButtonFocus, { capture: true });
addEventListener("focus", reloadIfChanged);
addEventListener("beforeunload", (event) => isSaving() && event.preventDefault());
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showNotification(getErrorMessage(event.reason), "error");
});
initializeRouter(VIEWS, createHeader);
reloadStudy();
