// The overview: each recording with a strip of who spoke when.

import { fetchSpans, study } from "./api.js";
import {
  STATUS_TEXTS,
  createBadges,
  createHeading,
  createManifestLine,
  createRecordingLink,
  createTurnStrip,
} from "./components.js";
import { DataTable } from "./data_table.js";
import { h } from "./dom.js";
import { formatCount, formatDuration, formatPercent, formatTime, joinMetadata, sum } from "./format.js";
import { createLinkButton } from "./keyboard.js";

/** @import {Recording} from "./api.js" */

const IMPURITY_TOOLTIP = "The estimated share of someone else in the voices. Lower is better.";
const FAILED_SORT_KEY = Number.MAX_SAFE_INTEGER;

/** @param {Recording} recording */
function isFailed({ status }) {
  return status === "failed";
}

/** @param {Recording} recording */
function createTalkShares({ speakers }) {
  const labels = speakers.map(({ role, label, talkShare }) =>
    h("span", { class: `label ${role}`, title: label }, `${role} ${formatPercent(talkShare)}`),
  );
  return h("div", "label-list", labels);
}

/** @param {Recording} recording */
function createStripCell({ key, failure, speakers, seconds }) {
  if (failure) return h("span", "error-text user-text", failure);
  if (!speakers.length) return seconds > 0 && h("span", "muted", "No speech, or all of it excluded");
  return h("a", { class: "strip-link", href: `#recording/${key}`, tabindex: -1 });
}

/** @param {Recording[]} recordings @param {HTMLElement} body */
async function loadStrips(recordings, body) {
  const spans = await fetchSpans(recordings.map(({ key }) => key));
  recordings.forEach((recording, index) =>
    body.children[index].querySelector(".strip-link")?.append(createTurnStrip(recording, spans[recording.key])),
  );
}

/** Return all that the row displays, and the source's filenames. @param {Recording} recording */
function getSearchText({ name, filenames, status, failure, manifestValues, speakers, isChecked }) {
  const labels = speakers.map(({ label }) => label);
  const state = [status, STATUS_TEXTS[status], failure, isChecked ? "checked" : ""];
  return [name, ...filenames, ...state, ...Object.entries(manifestValues).flat(), ...labels].join(" ");
}

/** @type {DataTable<Recording>} */
const table = new DataTable({
  columns: [
    {
      name: "Recording",
      class: "title",
      renderCell: (recording) => [createRecordingLink(recording), createManifestLine(recording)],
      getSortKey: (recording) => `${isFailed(recording) ? 0 : 1} ${recording.name}`,
    },
    { name: "Who spoke when", class: "wide", renderCell: createStripCell },
    {
      name: "Share of talk",
      tooltip: "Sorts by the patient's share.",
      renderCell: createTalkShares,
      getSortKey: ({ speakers }) => sum(speakers.map(({ role, talkShare }) => (role === "patient" ? talkShare : 0))),
    },
    {
      name: "Length",
      class: "number optional",
      renderCell: ({ seconds }) => seconds > 0 && formatTime(seconds),
      getSortKey: ({ seconds }) => seconds,
    },
    {
      name: "Quality",
      class: "number",
      tooltip: IMPURITY_TOOLTIP,
      renderCell: ({ impurity }) => impurity !== null && `${impurity.toFixed(1)} % mixed`,
      getSortKey: (recording) => (isFailed(recording) ? FAILED_SORT_KEY : (recording.impurity ?? -1)),
      isDescending: true,
    },
    {
      name: "Review",
      renderCell: createBadges,
      getSortKey: (recording) =>
        isFailed(recording) ? FAILED_SORT_KEY : recording.reviewItemIndices.length || -Number(recording.isChecked),
      isDescending: true,
    },
  ],
  filters: {
    "All recordings": () => true,
    "With questions": ({ reviewItemIndices }) => reviewItemIndices.length > 0,
    "With an unknown role": ({ speakers }) => speakers.some(({ role }) => role === "unknown"),
    "Not checked": ({ isChecked }) => !isChecked,
    Checked: ({ isChecked }) => isChecked,
    "Failed or missing": ({ status }) => status === "failed" || status === "missing",
  },
  getSearchText,
  searchPlaceholder: "Search names, files, labels, ids",
  onPageRendered: loadStrips,
});

export function renderRecordings() {
  const { recordings, persons, reviewItems } = study;
  const failedCount = recordings.filter(isFailed).length;
  const metadata = joinMetadata(
    `${formatDuration(sum(recordings.map(({ seconds }) => seconds)))} in all`,
    formatCount(persons.length, "person", "people"),
    `${recordings.filter(({ isChecked }) => isChecked).length} checked`,
  );
  const heading = createHeading(
    formatCount(recordings.length, "recording"),
    metadata,
    failedCount > 0 && h("span", "badge failed", `${failedCount} failed`),
    reviewItems.length
      ? createLinkButton(`Answer ${formatCount(reviewItems.length, "question")}`, "#review", "r", "primary")
      : !failedCount && h("span", "badge checked", "✓ No questions to answer"),
  );
  const legend = ["doctor", "patient", "other", "unknown"].map((role) => h("span", `label ${role}`, role));
  return h("section", "", heading, table.render(recordings, h("div", "row end", legend)));
}
