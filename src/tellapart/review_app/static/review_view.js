// The review list: the failed recordings, then one question at a time, in order of severity.

import { fetchSpans, getRecording, getSpeaker, study } from "./api.js";
import {
  createHeading,
  createListenButton,
  createListenToAllButton,
  createManifestLine,
  createPersonLink,
  createRecordingLink,
  createSetRoleButton,
  createTurnStrip,
  getSpeakersId,
} from "./components.js";
import { h } from "./dom.js";
import { clamp, formatCount, formatPercent, formatSentence } from "./format.js";
import { createButton, createLinkButton, getDigitKey } from "./keyboard.js";
import { QuestionGuard, disableAnswers } from "./question_guard.js";
import { isSaving, saveCorrection } from "./save_queue.js";

/** @import {Answer, ReviewItem, Speaker, SpeakerSpans} from "./api.js" */

const MAX_LISTED_ITEMS = 7;
const MAX_LISTED_FAILURES = 3;

const guard = new QuestionGuard();

/** @param {number} currentIndex */
function createItemList(currentIndex) {
  const { reviewItems } = study;
  const firstIndex = clamp(currentIndex - 2, 0, reviewItems.length - MAX_LISTED_ITEMS);
  const links = reviewItems.slice(firstIndex, firstIndex + MAX_LISTED_ITEMS).map((item, offset) => {
    const keys = [item.recording, ...item.speakerKeys.map(([key]) => key)];
    const names = [...new Set(keys.map((key) => getRecording(key).name))].join(", ");
    const index = firstIndex + offset;
    const attributes = { href: `#review/${index}`, "aria-current": index === currentIndex && "true" };
    return h("a", attributes, item.question, h("span", "muted", names));
  });
  const remainingCount = reviewItems.length - firstIndex - MAX_LISTED_ITEMS;
  const remainder = remainingCount > 0 && h("p", "muted", `and ${remainingCount} more`);
  return h("nav", { class: "item-list card flush", "aria-label": "Questions" }, links, remainder);
}

/** @param {Speaker} speaker @param {number} index @param {SpeakerSpans} spans @param {boolean} isSubject */
function createSpeakerRow(speaker, index, spans, isSubject) {
  const recording = getRecording(speaker.recording);
  const share = ` has ${formatPercent(speaker.talkShare)} of the talk`;
  const metadata = h("span", "muted", share, isSubject && [" in ", createRecordingLink(recording)]);
  return h(
    "div",
    { class: `speaker-row ${isSubject ? "" : "secondary"}`, "data-speaker": getSpeakersId([speaker]) },
    createListenButton(speaker, { key: getDigitKey(index) }),
    h("div", "", createPersonLink(speaker), metadata, isSubject && createManifestLine(recording)),
    createTurnStrip(recording, spans, speaker),
    createSetRoleButton(speaker),
  );
}

/** @param {ReviewItem} item @param {Speaker[]} speakers @param {Record<string, SpeakerSpans>} spans */
function createQuestionCard(item, speakers, spans) {
  const subjectCount = item.kind === "role" ? 1 : speakers.length;
  const rows = speakers.map((speaker, index) =>
    createSpeakerRow(speaker, index, spans[speaker.recording], index < subjectCount),
  );
  const suggestion = item.suggestion && ` The suggested role is ${item.suggestion}.`;
  const title = h("div", "", h("h2", "", item.question), h("p", "user-text", formatSentence(item.reason), suggestion));
  const createAnswer = (/** @type {Answer} */ { key, text, request }) =>
    createButton(text, () => (disableAnswers(card), saveCorrection(request)), { key, class: "answer" });
  const editorLink = createLinkButton("Open the recording", `#recording/${item.recording}`, "r");
  /** @type {HTMLElement} */
  const card = h(
    "article",
    "card question",
    h("div", "row heading", title, createListenToAllButton(speakers.slice(0, subjectCount))),
    rows.slice(0, subjectCount),
    h("div", "row answers", item.answers.map(createAnswer), editorLink, h("span", "muted", item.hint)),
    rows.length > subjectCount && [h("p", "muted separator", "Also in this recording"), ...rows.slice(subjectCount)],
  );
  return card;
}

function createFailureCard() {
  const failed = study.recordings.filter(({ status }) => status === "failed");
  if (!failed.length) return null;
  const lines = failed
    .slice(0, MAX_LISTED_FAILURES)
    .map((recording) =>
      h("div", "", createRecordingLink(recording), h("p", "error-text user-text", recording.failure)),
    );
  const remainingCount = failed.length - lines.length;
  return h(
    "div",
    "card stack failures",
    h(study.reviewItems.length ? "h2" : "h1", "", `${formatCount(failed.length, "recording")} failed`),
    lines,
    remainingCount > 0 && h("a", { href: "#recordings" }, `and ${remainingCount} more`),
  );
}

function createEmptyListCard() {
  const example = study.recordings.find(({ isChecked, status }) => !isChecked && status === "done");
  const hint = example && [
    "To be surer, listen to a few and mark them checked, such as ",
    createRecordingLink(example),
    ".",
  ];
  return h("div", "card empty-list", h("h1", "", "Nothing is in doubt"), h("p", "", hint));
}

/** @type {import("./router.js").View} `argument` is the index in the list, which the next item takes after an answer. */
export async function renderReviewList(argument, isNavigation) {
  const itemCount = study.reviewItems.length;
  if (!itemCount) return h("section", "", createFailureCard() ?? createEmptyListCard());
  const index = clamp(parseInt(argument) || 0, 0, itemCount - 1);
  const item = study.reviewItems[index];
  const speakers = item.speakerKeys.map(getSpeaker).filter(Boolean);
  const card = createQuestionCard(item, speakers, await fetchSpans(item.speakerKeys.map(([key]) => key)));
  const goTo = (/** @type {number} */ target) => location.replace(`#review/${target}`);
  const heading = createHeading(
    `Question ${index + 1} of ${itemCount}`,
    "The most useful come first, and one answer may settle several.",
    createButton("Previous", () => goTo(index - 1), { key: "arrowup", disabled: index === 0 }),
    createButton("Not sure, skip", () => goTo((index + 1) % itemCount), {
      key: "arrowdown",
      disabled: itemCount === 1,
    }),
  );
  function onrendered() {
    if (isSaving()) disableAnswers(card);
    guard.presentQuestion(card, `${item.kind} ${item.recording} ${item.speakerKeys}`, isNavigation);
  }
  return h(
    "section",
    { onrendered },
    createFailureCard(),
    heading,
    h("div", "review-layout", card, createItemList(index)),
  );
}
