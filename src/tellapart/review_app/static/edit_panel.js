// The edits that apply to the selected turn or interval.

import { createPersonLink, toClips } from "./components.js";
import { h, replaceContent } from "./dom.js";
import { roundTime } from "./editor_state.js";
import { formatTime } from "./format.js";
import { createButton } from "./keyboard.js";
import { showNotification } from "./notifications.js";
import { createPlayButton } from "./playback.js";
import { saveCorrection } from "./save_queue.js";

/** @import {EditorState, Selection} from "./editor_state.js" */

const SPEAKER_KEYS = "abcdef";
const INITIAL_INTERVAL_SECONDS = 1; // until its other edge is marked

/**
 * Queue an edit, and select its expected result at once, so that further keys act on that. A refusal reverts it.
 * @param {EditorState} state
 * @param {import("./api.js").Request} request
 * @param {Selection} original
 * @param {Selection} expected
 */
async function submitEdit(state, request, original, expected) {
  state.setSelection(expected);
  const result = await saveCorrection({ ...request, recording: state.key });
  if (!result && state.selection === expected) state.setSelection(original);
}

/** @param {EditorState} state @param {Selection} turn @param {"start" | "end"} edge @param {number} time */
export function moveTurnEdge(state, turn, edge, time) {
  const moved = { ...turn, [edge]: time };
  if (moved.start >= moved.end) return showNotification("A turn must start before it ends.", "error");
  const request = { kind: "MoveTurnEdges", ...turn, [`new_${edge}`]: time, allow_overlap: state.allowOverlap };
  return submitEdit(state, request, turn, moved);
}

/**
 * Move an edge of the selected turn, or mark an edge of an interval.
 * @param {EditorState} state
 * @param {"start" | "end"} edge
 */
function setEdgeAtCursor(state, edge) {
  const [{ selection, seconds }, time] = [state, Math.min(roundTime(state.cursor), state.seconds)];
  if (selection?.speaker) return moveTurnEdge(state, selection, edge, time);
  const initial = {
    start: Math.max(0, time - INITIAL_INTERVAL_SECONDS),
    end: Math.min(seconds, time + INITIAL_INTERVAL_SECONDS),
  };
  const candidates = [selection ?? initial, initial].map((interval) => ({ ...interval, [edge]: time }));
  state.setSelection(candidates.find(({ start, end }) => start < end) ?? selection);
}

/** @param {EditorState} state @param {Selection} turn */
function splitTurn(state, turn) {
  const time = roundTime(state.cursor);
  if (time <= turn.start || time >= turn.end) return showNotification("First put the cursor inside the turn.", "error");
  return submitEdit(state, { kind: "Split", speaker: turn.speaker, at: time }, turn, { ...turn, start: time });
}

/**
 * @param {EditorState} state
 * @param {Selection} selection
 * @param {string | null} to A speaker, "new", or null for nobody.
 */
function assignSelection(state, selection, to) {
  const { start, end, speaker } = selection;
  const request = {
    kind: "AssignInterval",
    start,
    end,
    to,
    previous_speaker: speaker,
    allow_overlap: state.allowOverlap,
  };
  return submitEdit(state, request, selection, to && to !== "new" ? { start, end, speaker: to } : { start, end });
}

/** @param {EditorState} state */
function createEdgeButtons(state) {
  const [startText, endText] = state.selection?.speaker
    ? ["Start here", "End here"]
    : ["Mark the start", "Mark the end"];
  return [
    createButton(startText, () => setEdgeAtCursor(state, "start"), { key: "i", title: "At the cursor" }),
    createButton(endText, () => setEdgeAtCursor(state, "end"), { key: "o", title: "At the cursor" }),
  ];
}

/** @param {EditorState} state */
function createOverlapToggle(state) {
  function toggleOverlap() {
    state.allowOverlap = !state.allowOverlap;
    state.setSelection(state.selection);
  }
  const title = "Off: what one voice gains, the others lose. On: the others keep their turns, and both speak at once.";
  const attributes = { key: "w", class: "toggle end", title, "aria-pressed": `${state.allowOverlap}` };
  return createButton(`Allow overlap: ${state.allowOverlap ? "on" : "off"}`, toggleOverlap, attributes);
}

/** @param {EditorState} state @param {Selection} selection */
function createSelectionControls(state, selection) {
  const [{ start, end }, { speakers }] = [selection, state.detail.recording];
  const owner = speakers.find(({ speaker }) => speaker === selection.speaker);
  const speakerButtons = speakers.map(({ speaker, role, label }, index) =>
    createButton(h("span", `label ${role}`, label), () => assignSelection(state, selection, speaker), {
      key: SPEAKER_KEYS[index],
    }),
  );
  const getClips = () => toClips(state.key, [[start, end]]);
  const excludeSelection = () => submitEdit(state, { kind: "Exclude", start, end }, selection, { start, end });
  return [
    h(
      "div",
      "row",
      h("strong", "", owner ? ["A turn of ", createPersonLink(owner)] : "An interval"),
      h("span", "muted", `${formatTime(start, 2)} to ${formatTime(end, 2)}`),
      createPlayButton("Play", `selection ${start} ${end}`, getClips, { key: "p" }, (_, time) => state.seek(time)),
      createEdgeButtons(state),
      owner && createButton("Split here", () => splitTurn(state, selection), { key: "s", title: "At the cursor" }),
      createButton("Exclude", excludeSelection, { key: "x", title: "Use nothing of this time, from any voice" }),
      createButton("Deselect", () => state.setSelection(null), { key: "escape", class: "subtle end" }),
    ),
    h(
      "div",
      "row",
      h("span", "muted", "Give it to"),
      speakerButtons,
      createButton("a new voice", () => assignSelection(state, selection, "new"), { key: "n" }),
      createButton("nobody", () => assignSelection(state, selection, null), {
        key: "delete",
        title: "It is not speech",
      }),
      createOverlapToggle(state),
    ),
  ];
}

/** @param {EditorState} state */
export function createEditPanel(state) {
  const panel = h("div", { class: "card stack edit-panel", "aria-label": "Selection", role: "group" });
  const createHint = () =>
    h("div", "row", "To edit, click a turn or drag across an interval. By keyboard:", createEdgeButtons(state));
  state.subscribe(["data", "selection"], () => {
    panel.hidden = state.detail.recording.status !== "done";
    if (!panel.hidden)
      replaceContent(panel, state.selection ? createSelectionControls(state, state.selection) : createHint());
  });
  return panel;
}
