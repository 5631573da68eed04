// The role grid: one row per recording, to confirm or swap the roles of many recordings from the keyboard.

import { getRecording, study } from "./api.js";
import {
  createHeading,
  createListenButton,
  createListenToAllButton,
  createRecordingLink,
  getSpeakersId,
} from "./components.js";
import { h, replaceContent } from "./dom.js";
import { clamp, formatCount, formatPercent } from "./format.js";
import { createButton, createLinkButton, getDigitKey } from "./keyboard.js";
import { QuestionGuard } from "./question_guard.js";
import { isSaving, saveCorrection } from "./save_queue.js";

/** @import {Recording, Role, Speaker} from "./api.js" */

const VISIBLE_ROW_COUNT = 8;
const CLIPS_PER_SPEAKER = 2;
/** @type {Record<Role, Role>} */
const SWAPPED_ROLES = { doctor: "patient", patient: "doctor", other: "other", unknown: "unknown" };

const guard = new QuestionGuard();
const element = h("section");
/** The rows' recordings, in an order fixed on entering the view: no row moves after an answer. @type {string[]} */
let recordingKeys = [];
let currentIndex = 0;
/** The rows that were answered after the study was last loaded. @type {Set<string>} */
const savingKeys = new Set();

/**
 * Return the role, or else the suggested one. A second doctor or patient is not proposed, as it may be a fragment of
 * the first: one key must not confirm that along with the rest.
 * @param {Speaker} speaker
 */
function getProposedRole({ recording, role, suggestedRole, seconds }) {
  if (role !== "unknown" || !suggestedRole) return role;
  const hasPriority = (/** @type {Speaker} */ other) =>
    other.role === suggestedRole || (other.suggestedRole === suggestedRole && other.seconds > seconds);
  return suggestedRole !== "other" && getRecording(recording).speakers.some(hasPriority) ? role : suggestedRole;
}

/** @param {Recording} recording */
function hasSuggestion({ speakers }) {
  return speakers.some((speaker) => getProposedRole(speaker) !== speaker.role);
}

/** @param {Recording} recording */
function isConfirmed({ speakers }) {
  return speakers.every((speaker) => speaker.isRoleConfirmed || getProposedRole(speaker) === "unknown");
}

export function countSuggestedRecordings() {
  return study.recordings.filter(hasSuggestion).length;
}

/** Return the recordings with a suggestion first, then those with inferred roles, then the confirmed ones. */
function listRecordingKeys() {
  const getRank = (/** @type {Recording} */ recording) =>
    hasSuggestion(recording) ? 0 : isConfirmed(recording) ? 2 : 1;
  return study.recordings
    .filter(({ speakers }) => speakers.some((speaker) => getProposedRole(speaker) !== "unknown"))
    .sort((first, second) => getRank(first) - getRank(second))
    .map(({ key }) => key);
}

/** @param {Recording} recording @param {boolean} isSwapped */
function saveRoles({ key, speakers }, isSwapped) {
  const requests = speakers
    .map((speaker) => ({ voice: [key, speaker.speaker], role: getProposedRole(speaker) }))
    .filter(({ role }) => role !== "unknown")
    .map(({ voice, role }) => ({ kind: "SetRole", voice, role: isSwapped ? SWAPPED_ROLES[role] : role }));
  savingKeys.add(key);
  saveCorrection(...requests);
  selectRow(currentIndex + 1, false);
}

/** @param {number} index @param {boolean} isNavigation */
function selectRow(index, isNavigation) {
  currentIndex = clamp(index, 0, recordingKeys.length - 1);
  renderGrid(isNavigation);
}

/** @param {Speaker} speaker @param {string | undefined} key */
function createSpeakerCell(speaker, key) {
  const role = getProposedRole(speaker);
  const probability = role === speaker.role ? speaker.confidence : (speaker.suggestedProbability ?? 0);
  const probabilityText = !speaker.isRoleConfirmed && role !== "unknown" && formatPercent(probability);
  return h(
    "div",
    { class: "role-cell", title: speaker.evidence, "data-speaker": getSpeakersId([speaker]) },
    h("strong", `label ${role}`, role === speaker.role ? role : `${role}?`),
    h("span", "muted", probabilityText),
    createListenButton(speaker, { key, class: "subtle end" }),
  );
}

/** Order a recording's speakers by proposed role, so that each column holds one role. @param {Recording} recording */
function sortSpeakers({ speakers }) {
  const getRank = (/** @type {Speaker} */ speaker) => Object.keys(SWAPPED_ROLES).indexOf(getProposedRole(speaker));
  return speakers.toSorted((first, second) => getRank(first) - getRank(second));
}

/** @param {Recording} recording */
function createStateBadge(recording) {
  if (savingKeys.has(recording.key)) return h("span", "badge", "Saving…");
  if (hasSuggestion(recording)) return h("span", "badge warning", "Suggested");
  return isConfirmed(recording) ? h("span", "badge checked", "✓ Confirmed") : h("span", "badge", "Inferred");
}

/** @param {number} index */
function createRow(index) {
  const [recording, isCurrent] = [getRecording(recordingKeys[index]), index === currentIndex];
  const cells = sortSpeakers(recording).map((speaker, column) =>
    createSpeakerCell(speaker, isCurrent ? getDigitKey(column) : undefined),
  );
  const onclick = (/** @type {MouseEvent} */ { target }) =>
    target instanceof Element && !target.closest("a, button") && selectRow(index, true);
  return h(
    "div",
    { class: "role-row", "aria-current": isCurrent && "true", onclick },
    h("strong", "", createRecordingLink(recording)),
    h("div", "role-cells", cells),
    createStateBadge(recording),
  );
}

/** @param {Recording} recording */
function createToolbar(recording) {
  const isPending = savingKeys.has(recording.key);
  const canSwap = recording.speakers.map(getProposedRole).some((role) => SWAPPED_ROLES[role] !== role);
  const [isFirst, isLast] = [currentIndex === 0, currentIndex === recordingKeys.length - 1];
  return h(
    "div",
    "row toolbar",
    createListenToAllButton(sortSpeakers(recording), CLIPS_PER_SPEAKER),
    createButton("Confirm", () => saveRoles(recording, false), {
      key: "y",
      class: "answer",
      disabled: isPending || isConfirmed(recording),
    }),
    createButton("Swap doctor and patient", () => saveRoles(recording, true), {
      key: "s",
      class: "answer",
      disabled: isPending || !canSwap,
    }),
    createLinkButton("Open", `#recording/${recording.key}`, "r"),
    h("span", "end"),
    createButton("Previous", () => selectRow(currentIndex - 1, true), { key: "arrowup", disabled: isFirst }),
    createButton("Next", () => selectRow(currentIndex + 1, true), { key: "arrowdown", disabled: isLast }),
  );
}

/** @param {boolean} isNavigation */
function renderGrid(isNavigation) {
  if (!recordingKeys.length) {
    return replaceContent(element, createHeading("Roles", "No voice has a role or a suggested role."));
  }
  const recording = getRecording(recordingKeys[currentIndex]);
  const firstIndex = clamp(currentIndex - 2, 0, recordingKeys.length - VISIBLE_ROW_COUNT);
  const rows = recordingKeys
    .slice(firstIndex, firstIndex + VISIBLE_ROW_COUNT)
    .map((_, offset) => createRow(firstIndex + offset));
  const suggestedCount = formatCount(countSuggestedRecordings(), "recording");
  const heading = createHeading(
    `Roles in recording ${currentIndex + 1} of ${recordingKeys.length}`,
    `${suggestedCount} with a suggestion to confirm. After a few answers, others may follow.`,
  );
  replaceContent(element, heading, createToolbar(recording), h("div", "card flush", rows));
  // The proposed roles are part of the question: if an earlier answer reverses them, the answers lock again.
  const proposal = recording.speakers.map((speaker) => `${speaker.speaker}:${getProposedRole(speaker)}`).sort();
  guard.presentQuestion(element, `${recording.key} ${proposal}`, isNavigation);
}

/** @type {import("./router.js").View} */
export function renderRoleGrid(_, isNavigation) {
  if (isNavigation) [recordingKeys, currentIndex] = [listRecordingKeys(), 0];
  if (!isSaving()) savingKeys.clear();
  const existingKeys = new Set(study.recordings.map(({ key }) => key));
  recordingKeys = recordingKeys.filter((key) => existingKeys.has(key));
  selectRow(currentIndex, isNavigation);
  return element;
}
