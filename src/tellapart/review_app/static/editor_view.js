// The editor of one recording. Its element persists across saves, so that playback, typing and dragging continue.

import { fetchRecordingDetail, study } from "./api.js";
import {
  createBadges,
  createManifestLine,
  createPersonLink,
  createSetRoleButton,
  showQuestionDialog,
  toClips,
} from "./components.js";
import { h, replaceContent, waitForPointerRelease } from "./dom.js";
import { createEditPanel } from "./edit_panel.js";
import { EditorState, toIntervals } from "./editor_state.js";
import { formatCount, formatPercent, formatSentence, formatTime, joinMetadata, parseTime } from "./format.js";
import { createButton, createKeycap, createLinkButton, getDigitKey, getShortcutAttributes } from "./keyboard.js";
import { showNotification } from "./notifications.js";
import { createPlayButton, stopPlayback } from "./playback.js";
import { isSaving, saveCorrection, saveEvents } from "./save_queue.js";
import { PITCH_RANGE_HZ } from "./signal_plots.js";
import { createMinimap, createTimeline } from "./timeline.js";

/** @import {RecordingDetail, SaveResult, Span, Speaker} from "./api.js" */

const CURSOR_STEP = 0.01; // of the view
const MIN_PLAYBACK_SECONDS = 0.1;
const MIN_UNCERTAIN_SECONDS = 0.15; // shorter ones are mostly the margins of an overlap, and too short to judge

/** @type {{state: EditorState, element: HTMLElement} | undefined} */
let editor;
let saveCount = 0;

/**
 * Create a button that plays `spans` from the cursor on or, if the cursor is past them, from their start.
 * @param {EditorState} state
 * @param {string} text
 * @param {string} id
 * @param {Span[]} spans
 * @param {import("./keyboard.js").ButtonOptions} options
 */
function createCursorPlayButton(state, text, id, spans, options) {
  function getClips() {
    const remaining = spans.filter(([, end]) => end > state.cursor + MIN_PLAYBACK_SECONDS);
    if (!remaining.length) return toClips(state.key, spans);
    return toClips(state.key, remaining).map((clip) => ({ ...clip, start: Math.max(clip.start, state.cursor) }));
  }
  const disabled = state.detail.recording.status !== "done" || !spans.length;
  return createPlayButton(text, id, getClips, { ...options, disabled }, (_, time) => state.seek(time));
}

/** @param {Span[]} spans */
function listUncertainIntervals(spans) {
  return toIntervals(spans).filter(({ start, end }) => end - start >= MIN_UNCERTAIN_SECONDS);
}

/** @param {EditorState} state */
function createTimeField(state) {
  const input = h("input", {
    "aria-label": "Go to a time",
    title: "Type a time to go there",
    ...getShortcutAttributes("g"),
  });
  const showCursorTime = () => (input.value = formatTime(state.cursor, 2));
  state.subscribe(["cursor"], () => document.activeElement !== input && showCursorTime());
  input.onblur = showCursorTime;
  input.onkeydown = ({ key }) => {
    if (key !== "Enter") return;
    const time = parseTime(input.value);
    if (Number.isNaN(time)) return showNotification("Type a time such as 1:05:30, 2:15.5 or 90.", "error");
    stopPlayback();
    input.blur();
    state.seek(time);
  };
  return h("label", "field time", input, createKeycap("g"));
}

/** @param {string} name @param {[key: string, title: string, onclick: () => unknown][]} commands */
function createKeyGroup(name, commands) {
  const buttons = commands.map(([key, title, onclick]) => createButton("", onclick, { key, title, class: "key-only" }));
  return h("div", "row key-group", h("span", "muted", name), buttons);
}

/** @param {EditorState} state */
function createTransport(state) {
  const moveCursor = (/** @type {1 | -1} */ direction) => {
    stopPlayback();
    state.seek(state.cursor + direction * CURSOR_STEP * state.viewSeconds);
  };
  const selectTurn = (/** @type {1 | -1} */ direction) => {
    stopPlayback();
    state.selectAdjacent(state.detail.turns, direction);
  };
  const selectUncertain = (/** @type {1 | -1} */ direction) => {
    stopPlayback();
    if (state.selectAdjacent(listUncertainIntervals(state.detail.uncertainSpans), direction)) return;
    showNotification(`There is no ${direction > 0 ? "later" : "earlier"} uncertain interval.`, "success");
  };
  return h(
    "div",
    "row toolbar",
    createCursorPlayButton(state, "Play", "recording", [[0, state.seconds]], { key: " ", class: "primary" }),
    createTimeField(state),
    h("span", "end"),
    createKeyGroup("Cursor", [
      ["arrowleft", "Cursor back", () => moveCursor(-1)],
      ["arrowright", "Cursor forward", () => moveCursor(1)],
    ]),
    createKeyGroup("Turn", [
      ["arrowup", "Previous turn", () => selectTurn(-1)],
      ["arrowdown", "Next turn", () => selectTurn(1)],
    ]),
    createKeyGroup("Uncertain", [
      ["k", "Previous uncertain interval", () => selectUncertain(-1)],
      ["j", "Next uncertain interval", () => selectUncertain(1)],
    ]),
    createKeyGroup("Zoom", [
      ["-", "Zoom out", () => state.zoom(2)],
      ["+", "Zoom in", () => state.zoom(1 / 2)],
    ]),
  );
}

/** @param {EditorState} state @param {Speaker} speaker @param {number} index */
function createLaneHeader(state, speaker, index) {
  const { soloSpans } = state.detail.speakerDetails[speaker.speaker];
  const options = { key: getDigitKey(index), class: "subtle" };
  const playButton = createCursorPlayButton(state, "Play alone", `solo ${speaker.speaker}`, soloSpans, options);
  return h(
    "div",
    { class: "lane-header", title: formatSentence(speaker.evidence) },
    h("div", "row", createPersonLink(speaker), h("span", "muted", `${formatPercent(speaker.talkShare)} of talk`)),
    h("div", "row controls", playButton, createSetRoleButton(speaker)),
  );
}

/** Return one header for each row of the timeline. @param {EditorState} state */
function createRowHeaders(state) {
  const { recording, isOverlapDropped } = state.detail;
  const legend = ["uncertain", "overlap", "excluded"].map((name) => h("span", `label legend-${name}`, name));
  const pitchScale = h("div", "pitch-scale", `Pitch, ${PITCH_RANGE_HZ.join(" to ")} Hz`);
  return [
    h("div"),
    h("div", "muted", study.isWordless ? "Waveform of the hum" : "Waveform"),
    h("div", "muted", "Spectrogram, 0 to 5 kHz", pitchScale),
    h(
      "div",
      "muted",
      isOverlapDropped ? "Left out of the audio" : "Left out, and overlap",
      h("div", "label-list legend", legend),
    ),
    ...recording.speakers.map((speaker, index) => createLaneHeader(state, speaker, index)),
  ];
}

/** @param {RecordingDetail} detail */
function createEditorHeading({ recording, warnings, uncertainSpans, speakerCountAnswers }) {
  const { key, name, seconds, speakers, impurity, isChecked, failure } = recording;
  const uncertainCount = listUncertainIntervals(uncertainSpans).length;
  const metadata = joinMetadata(
    formatTime(seconds),
    formatCount(speakers.length, "voice"),
    impurity !== null && `an estimated ${impurity.toFixed(1)} % of someone else in them`,
    uncertainCount > 0 && `${formatCount(uncertainCount, "uncertain interval")} to check`,
  );
  const note = `It has ${formatCount(speakers.length, "voice")} now. It will be analysed again, and your edits will stay.`;
  const askSpeakerCount = () => showQuestionDialog("How many people speak here?", note, speakerCountAnswers);
  const markChecked = () => saveCorrection({ kind: "Check", recording: key, roles: {} });
  const next = study.recordings[study.recordings.findIndex((other) => other.key === key) + 1];
  const title = h(
    "div",
    "",
    h("div", "row", h("h1", "user-text", name), createBadges(recording)),
    seconds > 0 && h("p", "muted", metadata),
    createManifestLine(recording),
    warnings.map((warning) => h("p", "warning-text", formatSentence(`In doubt: ${warning}`))),
  );
  const controls = [
    recording.status === "done" && createButton("Number of voices…", askSpeakerCount, { key: "v" }),
    seconds > 0 && createButton("Mark as checked", markChecked, { key: "m", disabled: isChecked }),
    next && createLinkButton("Next recording", `#recording/${next.key}`, "."),
  ];
  return [
    h("div", "row heading", title, h("div", "row", controls)),
    failure && h("p", "card error-text user-text", failure),
  ];
}

/** @param {RecordingDetail} detail */
function createEditor(detail) {
  const state = new EditorState(detail);
  const [heading, rowHeaders] = [h("div"), h("div", "row-headers")];
  state.subscribe(["data"], () => {
    replaceContent(heading, createEditorHeading(state.detail));
    replaceContent(rowHeaders, createRowHeaders(state));
  });
  const grid = h(
    "div",
    "editor",
    h("span", "muted", "Whole recording"),
    createMinimap(state),
    rowHeaders,
    createTimeline(state),
  );
  return {
    state,
    element: h("section", "", heading, h("div", "card", createTransport(state), grid), createEditPanel(state)),
  };
}

/** @param {EditorState} state @param {RecordingDetail} detail */
function applyDetail(state, detail) {
  state.setDetail(detail);
  if (!isSaving()) state.reconcileSelection();
}

saveEvents.addEventListener("saved", (event) => {
  const { detail } = /** @type {CustomEvent<SaveResult>} */ (event).detail;
  saveCount++;
  if (detail && editor?.state.key === detail.recording.key) applyDetail(editor.state, detail);
});

/** @type {import("./router.js").View} */
export async function renderEditor(key, isNavigation) {
  const saveCountBefore = saveCount;
  const detail = await fetchRecordingDetail(key);
  await waitForPointerRelease();
  if (saveCount !== saveCountBefore) return renderEditor(key, isNavigation);
  const { seconds, status } = detail.recording;
  if (!seconds) return h("section", "", createEditorHeading(detail));
  const previous = editor?.state.detail.recording;
  const isSameRecording = previous?.key === key && previous.seconds === seconds && previous.status === status;
  if (editor && isSameRecording) applyDetail(editor.state, detail);
  else editor = createEditor(detail);
  return editor.element;
}
