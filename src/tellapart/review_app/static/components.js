// Elements that several views share.

import { fetchRecordingDetail, getRecording } from "./api.js";
import { h, svg } from "./dom.js";
import { formatCount, formatSentence, joinMetadata } from "./format.js";
import { createButton } from "./keyboard.js";
import { createPlayButton } from "./playback.js";
import { saveCorrection } from "./save_queue.js";

/** @import {Answer, Recording, Span, Speaker, SpeakerSpans} from "./api.js" */

export const STATUS_TEXTS = {
  done: "",
  pending: "Not analysed yet",
  failed: "Failed",
  missing: "Source missing",
  withheld: "Someone forgotten",
};

/** @param {string} title @param {string} subtitle @param {import("./dom.js").Children} controls */
export function createHeading(title, subtitle, ...controls) {
  const text = h("div", "", h("h1", "", title), h("p", "muted user-text", subtitle));
  return h("div", "row heading", text, h("div", "row", ...controls));
}

/** @param {{label: string, personId: number}} speaker */
export function createPersonLink({ label, personId }) {
  return h("a", { class: `label ${label.split("_")[0]}`, href: `#person/${personId}` }, label);
}

/** @param {Recording} recording */
export function createRecordingLink({ key, name }) {
  return h("a", { class: "user-text", href: `#recording/${key}` }, name);
}

/** @param {Recording} recording */
export function createManifestLine({ manifestValues }) {
  const text = joinMetadata(...Object.entries(manifestValues).map(([column, value]) => value && `${column}: ${value}`));
  return text && h("div", "muted user-text", text);
}

/** @param {Recording} recording */
export function createBadges({ status, reviewItemIndices: indices, isChecked }) {
  const link = { class: "badge warning", href: `#review/${indices[0]}` };
  return [
    status !== "done" && h("span", `badge ${status}`, STATUS_TEXTS[status]),
    indices.length > 0 && h("a", link, formatCount(indices.length, "question")),
    isChecked && h("span", "badge checked", "✓ Checked"),
  ];
}

/**
 * Draw who spoke when, one row per speaker.
 * @param {Recording} recording
 * @param {SpeakerSpans} spans
 * @param {Speaker} [highlighted] If given, the other speakers are faded.
 */
export function createTurnStrip({ speakers, seconds }, spans, highlighted) {
  const rows = speakers.map((speaker, row) => {
    const boxes = spans[speaker.speaker]?.map(([start, end]) => `M${start} ${row + 0.08}H${end}v0.84H${start}z`);
    const className = `${speaker.role} ${highlighted && highlighted !== speaker ? "faded" : ""}`;
    return svg("path", { d: boxes?.join(""), class: className }, svg("title", "", speaker.label));
  });
  const viewport = { viewBox: `0 0 ${seconds} ${Math.max(2, speakers.length)}`, preserveAspectRatio: "none" };
  return svg("svg", { class: "strip", role: "img", "aria-label": "Who spoke when", ...viewport }, rows);
}

/** @param {string} key @param {Span[]} spans */
export function toClips(key, spans) {
  return spans.map(([start, end]) => ({ key, start, end }));
}

/** @param {Speaker} speaker */
export function hasAudio({ recording }) {
  return getRecording(recording).status === "done";
}

/** Fetch a few seconds in which only `speaker` talks. @param {Speaker} speaker */
export async function fetchClips(speaker) {
  if (!hasAudio(speaker)) return [];
  const { speakerDetails } = await fetchRecordingDetail(speaker.recording);
  return toClips(speaker.recording, speakerDetails[speaker.speaker]?.clips ?? []);
}

/** Return a string that identifies some speakers. @param {Speaker[]} speakers */
export function getSpeakersId(speakers) {
  return speakers.map(({ recording, speaker }) => `${recording}/${speaker}`).join(" ");
}

/** @param {Speaker} speaker @param {import("./keyboard.js").ButtonOptions} options */
export function createListenButton(speaker, options) {
  const text = hasAudio(speaker) ? "Listen" : "No audio";
  const attributes = { ...options, disabled: !hasAudio(speaker) };
  return createPlayButton(text, getSpeakersId([speaker]), () => fetchClips(speaker), attributes);
}

/**
 * Create a button, bound to Space, that plays `speakers` in turn. It highlights the element whose `data-speaker`
 * is the id of the speaker being played.
 * @param {Speaker[]} speakers
 */
export function createListenToAllButton(speakers, maxClipCount = Infinity) {
  /** @type {import("./tiles.js").Clip[][]} */
  let clips = [];
  const getClips = async () => {
    clips = (await Promise.all(speakers.map(fetchClips))).map((all) => all.slice(0, maxClipCount));
    return clips.flat();
  };
  /** @type {import("./playback.js").ProgressListener} */
  const highlightSpeaker = ({ key }, time) => {
    const index = clips.findIndex((own) =>
      own.some((clip) => clip.key === key && clip.start <= time && time < clip.end),
    );
    const id = index >= 0 && getSpeakersId([speakers[index]]);
    for (const element of document.querySelectorAll("[data-speaker]")) {
      element.classList.toggle("playing", element.getAttribute("data-speaker") === id);
    }
  };
  const text = ["Listen", "Listen to both"][speakers.length - 1] ?? "Listen to all";
  const options = { key: " ", class: "primary", disabled: !speakers.some(hasAudio) };
  return createPlayButton(text, `all ${getSpeakersId(speakers)}`, getClips, options, highlightSpeaker);
}

/** @param {Answer} answer */
function createAnswerButton({ key, text, request }) {
  return createButton(text, () => saveCorrection(request), { key, class: "answer" });
}

/** @param {string} question @param {string} note @param {Answer[]} answers */
export function showQuestionDialog(question, note, answers) {
  const dialog = h("dialog", { "aria-label": question }, h("h2", "", question), h("p", "muted", note));
  const closeDialog = () => dialog.close();
  const buttons = [...answers.map(createAnswerButton), createButton("Cancel", closeDialog, { key: "escape" })];
  dialog.append(h("div", { class: "stack", onclick: closeDialog }, buttons));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Speaker} speaker */
export function createSetRoleButton({ recording, speaker, label, evidence }) {
  async function showRoleDialog() {
    const detail = await fetchRecordingDetail(recording);
    const question = `Who is ${label} in ${detail.recording.name}?`;
    showQuestionDialog(question, formatSentence(`So far: ${evidence}`), detail.speakerDetails[speaker].answers);
  }
  return createButton("Set role…", showRoleDialog, { class: "subtle", title: `Say who ${label} is` });
}
