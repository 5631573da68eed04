// The editor's time axis: ruler, signal plots, omitted time and speaker lanes, with their pointer handling.

import { createTurnStrip } from "./components.js";
import { h, setHorizontalExtent } from "./dom.js";
import { moveTurnEdge } from "./edit_panel.js";
import { roundTime, toIntervals } from "./editor_state.js";
import { clamp, formatTime } from "./format.js";
import { stopPlayback } from "./playback.js";
import { createSpectrogram, createWaveform } from "./signal_plots.js";

/** @import {Span, Speaker} from "./api.js" */
/** @import {EditorState, Selection} from "./editor_state.js" */

const TICK_STEPS_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60];
const MIN_TICK_SPACING_REM = 4.5;
const DRAG_THRESHOLD_PIXELS = 4;
const WHEEL_PIXELS_PER_DOUBLING = 200;
const MIN_TURN_SECONDS = 0.05;

/** @param {EditorState} state @param {HTMLElement} element @param {Selection} interval */
function positionElement(state, element, { start, end }) {
  const [left, right] = [start, end].map((time) => clamp(state.toViewFraction(time), -1, 2));
  return setHorizontalExtent(element, left, right);
}

/** @param {HTMLElement} element @param {MouseEvent} event */
function getPointerFraction(element, { clientX }) {
  const { left, width } = element.getBoundingClientRect();
  return clamp((clientX - left) / width, 0, 1);
}

/** @param {EditorState} state @param {number} widthPixels */
function createTicks(state, widthPixels) {
  const spacingPixels = MIN_TICK_SPACING_REM * parseFloat(getComputedStyle(document.documentElement).fontSize);
  const maxTickCount = Math.max(2, Math.floor(widthPixels / spacingPixels));
  const step = TICK_STEPS_SECONDS.find((seconds) => state.viewSeconds / seconds <= maxTickCount) ?? state.viewSeconds;
  const times = Array.from(
    { length: maxTickCount + 1 },
    (_, index) => (Math.ceil(state.viewStart / step) + index) * step,
  );
  return times.map((time) =>
    setHorizontalExtent(h("span", "tick", formatTime(time, step < 1 ? 1 : 0)), state.toViewFraction(time)),
  );
}

/** @param {EditorState} state @param {Speaker} speaker */
function createLane(state, { speaker, role, label }) {
  const blocks = state.detail.turns.flatMap((turn, index) => {
    if (turn.speaker !== speaker || !state.isVisible(turn)) return [];
    const title = `${label}, ${formatTime(turn.start, 2)} to ${formatTime(turn.end, 2)}`;
    return [positionElement(state, h("div", { class: `turn ${role}`, title, "data-turn": index }), turn)];
  });
  const { selection } = state;
  const handles = ["start", "end"].map((edge) => h("div", { class: `handle ${edge}`, "data-edge": edge }));
  const outline = selection?.speaker === speaker && positionElement(state, h("div", "outline", handles), selection);
  return h("div", "lane", blocks, outline);
}

/** @param {EditorState} state @param {Span[]} spans @param {string} className @param {string} description */
function createMarkers(state, spans, className, description) {
  return toIntervals(spans)
    .filter((interval) => state.isVisible(interval))
    .map((interval) => {
      const title = `${description}, ${formatTime(interval.start, 2)} to ${formatTime(interval.end, 2)}`;
      return positionElement(state, h("div", { class: `marker ${className}`, title }), interval);
    });
}

/** Mark the time that is in nobody's audio, and overlap that is kept. @param {EditorState} state */
function createOmissionMarkers(state) {
  const { overlapSpans, uncertainSpans, excludedSpans, isOverlapDropped } = state.detail;
  return [
    ...createMarkers(state, uncertainSpans, "uncertain", "Uncertain speaker, left out of the audio"),
    ...createMarkers(state, overlapSpans, "overlap", isOverlapDropped ? "Overlap, left out of the audio" : "Overlap"),
    ...createMarkers(state, excludedSpans, "excluded", "Excluded, damaged or forgotten"),
  ];
}

/**
 * A click selects a turn, a drag selects an interval, and a drag on a handle moves that edge up to the other one.
 * @param {EditorState} state
 * @param {HTMLElement} area
 * @param {PointerEvent} downEvent
 */
function handlePointerDown(state, area, downEvent) {
  const getTime = (/** @type {MouseEvent} */ event) =>
    Math.min(state.seconds, roundTime(state.viewStart + state.viewSeconds * getPointerFraction(area, event)));
  const { dataset } = /** @type {HTMLElement} */ (downEvent.target);
  const edge = /** @type {"start" | "end" | undefined} */ (dataset.edge);
  const [original, clickedTurn, downTime] = [
    state.selection,
    state.detail.turns[Number(dataset.turn)],
    getTime(downEvent),
  ];

  /** @param {number} time @returns {Selection} */
  function getDraggedSelection(time) {
    if (!edge || !original) return { start: Math.min(downTime, time), end: Math.max(downTime, time) };
    const { start, end } = original;
    if (edge === "start")
      return { ...original, start: Math.min(time, Math.max(start, roundTime(end - MIN_TURN_SECONDS))) };
    return { ...original, end: Math.max(time, Math.min(end, roundTime(start + MIN_TURN_SECONDS))) };
  }

  /** @type {Selection | undefined} */
  let dragged;
  stopPlayback();
  area.setPointerCapture(downEvent.pointerId);
  area.onpointermove = (event) => {
    if (!dragged && Math.abs(event.clientX - downEvent.clientX) <= DRAG_THRESHOLD_PIXELS) return;
    state.setSelection((dragged = getDraggedSelection(getTime(event))));
  };
  area.onpointercancel = area.onpointerup = ({ type }) => {
    area.onpointermove = area.onpointercancel = area.onpointerup = null;
    if (type === "pointercancel") return state.setSelection(original);
    if (dragged && edge && original) return moveTurnEdge(state, original, edge, dragged[edge]);
    if (!edge) state.setSelection(dragged && dragged.start < dragged.end ? dragged : (clickedTurn ?? null));
    state.seek(dragged?.start ?? downTime);
  };
}

/**
 * Horizontal scrolling moves the viewport. A pinch, or the wheel with Ctrl, zooms.
 * @param {EditorState} state
 * @param {HTMLElement} area
 * @param {WheelEvent} event
 */
function handleWheel(state, area, event) {
  const scrollPixels = event.deltaX || (event.shiftKey ? event.deltaY : 0);
  const anchor = state.viewStart + state.viewSeconds * getPointerFraction(area, event);
  if (event.ctrlKey) state.zoom(2 ** (event.deltaY / WHEEL_PIXELS_PER_DOUBLING), anchor);
  else if (scrollPixels) state.setViewport(state.viewStart + (state.viewSeconds * scrollPixels) / area.clientWidth);
  else return;
  event.preventDefault();
}

/** Its rows are a subgrid of the editor's, so each is as tall as its header needs. @param {EditorState} state */
export function createTimeline(state) {
  const [ruler, omissions, lanes, shade, cursor] = ["ruler", "omissions", "lanes", "shade", "cursor"].map((name) =>
    h("div", name),
  );
  const plots =
    state.detail.recording.status === "done"
      ? [createWaveform(state), createSpectrogram(state)]
      : [h("p", "muted", "The audio of this recording is not available."), h("div")];
  const plotRows = plots.map((plot) => h("div", "signal", plot));
  const area = h("div", "timeline", ruler, plotRows, omissions, lanes, shade, cursor);
  const renderRuler = () => ruler.replaceChildren(...createTicks(state, ruler.clientWidth));
  new ResizeObserver(renderRuler).observe(ruler);
  state.subscribe(["viewport"], renderRuler);
  state.subscribe(["data", "viewport"], () => omissions.replaceChildren(...createOmissionMarkers(state)));
  state.subscribe(["data", "viewport", "selection"], () => {
    const { speakers } = state.detail.recording;
    area.style.gridRow = `2 / span ${4 + speakers.length}`;
    lanes.replaceChildren(...speakers.map((speaker) => createLane(state, speaker)));
    positionElement(state, shade, state.selection ?? { start: 0, end: 0 });
  });
  state.subscribe(["viewport", "cursor"], () => setHorizontalExtent(cursor, state.toViewFraction(state.cursor)));
  area.onpointerdown = (event) => event.button === 0 && handlePointerDown(state, area, event);
  area.addEventListener("wheel", (event) => handleWheel(state, area, event), { passive: false });
  return area;
}

/** Draw the whole recording, with a frame around the viewport. @param {EditorState} state */
export function createMinimap(state) {
  const [strip, frame] = [h("div"), h("div", "viewport-frame")];
  const area = h("div", "minimap", strip, frame);
  state.subscribe(["data"], () => {
    /** @type {import("./api.js").SpeakerSpans} */
    const spans = {};
    for (const { start, end, speaker } of state.detail.turns) (spans[speaker] ??= []).push([start, end]);
    strip.replaceChildren(createTurnStrip(state.detail.recording, spans));
  });
  state.subscribe(["viewport"], () =>
    setHorizontalExtent(frame, state.viewStart / state.seconds, (state.viewStart + state.viewSeconds) / state.seconds),
  );
  area.onpointerdown = area.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    const time = getPointerFraction(area, event) * state.seconds;
    stopPlayback();
    area.setPointerCapture(event.pointerId);
    state.setViewport(time - state.viewSeconds / 2);
    state.seek(time);
  };
  return area;
}
