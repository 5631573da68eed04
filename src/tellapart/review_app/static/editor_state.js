// The editor's state: the recording's data, the visible interval, the cursor and the selection.

import { clamp } from "./format.js";

/** @import {RecordingDetail} from "./api.js" */
/** @typedef {{start: number, end: number, speaker?: string}} Selection A turn or, without `speaker`, any interval. */
/** @typedef {"data" | "viewport" | "cursor" | "selection"} ChangeType */

const MIN_VIEW_SECONDS = 1;
const DEFAULT_VIEW_SECONDS = 30;
const MAX_VIEW_SECONDS = 240;
const SCROLL_MARGIN = 0.1; // of the view
const TIME_TOLERANCE_SECONDS = 1e-4;

/** @param {Selection} first @param {Selection} second */
function isSameInterval(first, second) {
  return Math.abs(first.start - second.start) + Math.abs(first.end - second.end) < TIME_TOLERANCE_SECONDS;
}

export class EditorState {
  viewStart = 0;
  cursor = 0;
  /** @type {Selection | null} */
  selection = null;
  /** Whether edits leave the other speakers' turns as they are. */
  allowOverlap = false;
  /** @type {Record<ChangeType, (() => void)[]>} */
  #listeners = { data: [], viewport: [], cursor: [], selection: [] };

  /** @param {RecordingDetail} detail */
  constructor(detail) {
    this.detail = detail;
    this.key = detail.recording.key;
    this.seconds = detail.recording.seconds;
    this.viewSeconds = Math.min(DEFAULT_VIEW_SECONDS, this.seconds);
  }

  /**
   * Call `listener` now, and after each change of these types.
   * @param {ChangeType[]} types
   * @param {() => void} listener
   */
  subscribe(types, listener) {
    for (const type of types) this.#listeners[type].push(listener);
    listener();
  }

  /** @param {ChangeType} type */
  #notify(type) {
    this.#listeners[type].forEach((listener) => listener());
  }

  /** @param {RecordingDetail} detail */
  setDetail(detail) {
    this.detail = detail;
    this.#notify("data");
  }

  /** Make the selection a turn if one has its edges, and else an interval. Its edges never change unasked. */
  reconcileSelection() {
    const { selection } = this;
    if (!selection) return;
    const turns = this.detail.turns.filter((turn) => isSameInterval(turn, selection));
    const turn = turns.find(({ speaker }) => speaker === selection.speaker) ?? turns[0];
    this.setSelection(turn ?? { start: selection.start, end: selection.end });
  }

  /** Return the position of `time` in the view, from 0 to 1 if it is visible. @param {number} time */
  toViewFraction(time) {
    return (time - this.viewStart) / this.viewSeconds;
  }

  /** @param {Selection} interval */
  isVisible({ start, end }) {
    return this.toViewFraction(end) > 0 && this.toViewFraction(start) < 1;
  }

  /** @param {number} start */
  setViewport(start, seconds = this.viewSeconds) {
    this.viewSeconds = Math.min(clamp(seconds, MIN_VIEW_SECONDS, MAX_VIEW_SECONDS), this.seconds);
    this.viewStart = clamp(start, 0, this.seconds - this.viewSeconds);
    this.#notify("viewport");
  }

  /** @param {number} factor Above 1 shows more time. `anchor` is the time that keeps its position. */
  zoom(factor, anchor = clamp(this.cursor, this.viewStart, this.viewStart + this.viewSeconds)) {
    const seconds = clamp(this.viewSeconds * factor, MIN_VIEW_SECONDS, MAX_VIEW_SECONDS);
    this.setViewport(anchor - this.toViewFraction(anchor) * seconds, seconds);
  }

  /** Move the cursor, and the viewport if the cursor has left it. @param {number} time */
  seek(time) {
    this.cursor = clamp(time, 0, this.seconds);
    const fraction = this.toViewFraction(this.cursor);
    if (fraction < 0 || fraction > 1) this.setViewport(this.cursor - SCROLL_MARGIN * this.viewSeconds);
    this.#notify("cursor");
  }

  /** @param {Selection | null} selection */
  setSelection(selection) {
    this.selection = selection;
    this.#notify("selection");
  }

  /**
   * Select the next or the previous of `intervals`: from the selected one if the cursor is in it, else from the cursor.
   * @param {Selection[]} intervals In time order.
   * @param {1 | -1} direction
   * @returns {boolean} Whether there was one.
   */
  selectAdjacent(intervals, direction) {
    const { selection, cursor } = this;
    const current = selection && selection.start <= cursor && cursor <= selection.end ? selection : null;
    const index = intervals.findIndex(
      (other) => current && other.speaker === current.speaker && isSameInterval(other, current),
    );
    const isAhead = (/** @type {Selection} */ { start, end }) => (current ? start > current.start : end > cursor);
    const nearest = direction > 0 ? intervals.find(isAhead) : intervals.findLast(({ start }) => start < cursor);
    const target = index < 0 ? nearest : intervals[index + direction];
    if (!target) return false;
    if (this.toViewFraction(target.end) > 1) this.setViewport(target.start - SCROLL_MARGIN * this.viewSeconds);
    this.setSelection(target);
    this.seek(target.start);
    return true;
  }
}

/** @param {import("./api.js").Span[]} spans @returns {Selection[]} */
export function toIntervals(spans) {
  return spans.map(([start, end]) => ({ start, end }));
}

/** Round a time from the pointer or the playback to what the page displays. @param {number} time */
export function roundTime(time) {
  return Math.round(100 * time) / 100;
}
