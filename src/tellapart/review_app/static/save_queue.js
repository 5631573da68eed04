// Sends corrections and undos to the server in order, and keeps the page in step with the study.

import { fetchJson, setStudy, study } from "./api.js";
import { sleep, waitForPointerRelease } from "./dom.js";
import { clearNotifications, getErrorMessage, showNotification } from "./notifications.js";
import { renderHeader, renderView } from "./router.js";

/** @import {Request, SaveResult, Status, Study} from "./api.js" */
/** @typedef {Promise<SaveResult | null>} Save Null if the server refused it. */

const POLL_INTERVAL_MS = 300;

/** Dispatches "saved", with the `SaveResult` as its detail. */
export const saveEvents = new EventTarget();

/** The state of the background update of audio, tables and measures. */
export const updateStatus = { isUpdating: false, error: /** @type {string | null} */ (null) };

/** The revision that the user's input is based on. The server refuses it once another client changes the study. */
let baseRevision = -1;
/** @type {Promise<unknown>} */
let queueTail = Promise.resolve();
let queueLength = 0;
/** Rises with each save and each reload, so that a reload can tell that it has been superseded. */
let generation = 0;
/** The corrections that `study` does not list yet and that no undo has claimed, oldest first. @type {Save[]} */
let unlistedSaves = [];
/** @type {Set<number>} */
const undoneNumbers = new Set();

export function isSaving() {
  return queueLength > 0;
}

/** Queue one correction. @param {Request[]} requests */
export function saveCorrection(...requests) {
  const progressText = requests[0].kind === "Count" ? "Analysing the recording again…" : "Saving…";
  const save = enqueue(progressText, () => post("corrections", { requests }));
  unlistedSaves.push(save);
  save.then((result) => result || (unlistedSaves = unlistedSaves.filter((other) => other !== save)));
  renderHeader();
  return save;
}

/** @param {number} number */
export function undoCorrection(number) {
  return enqueue("Undoing…", () => postUndo(number));
}

/** Return the latest correction since this tab was opened, so that an accidental key press undoes no older one. */
export function findUndoableCorrection() {
  sessionStorage[location.pathname] ??= study.corrections.at(-1)?.number ?? 0;
  const firstNumber = Number(sessionStorage[location.pathname]) + 1;
  return study.corrections.findLast(({ number }) => number >= firstNumber && !undoneNumbers.has(number));
}

export function canUndo() {
  return Boolean(findUndoableCorrection()) || unlistedSaves.length > 0;
}

/** Queue an undo of the latest correction, even one that is still queued. If that is refused, nothing is undone. */
export function undoLatest() {
  const save = unlistedSaves.pop();
  return enqueue("Undoing…", async () => {
    const correction = save ? await save : findUndoableCorrection();
    if (!correction) throw new Error("There was nothing to undo.");
    return postUndo(correction.number);
  });
}

/** @param {number} number */
async function postUndo(number) {
  const result = await post("undo", { number });
  undoneNumbers.add(number);
  return result;
}

/** @param {string} path @param {object} body @returns {Promise<SaveResult>} */
async function post(path, body) {
  const result = await fetchJson(path, { ...body, revision: baseRevision });
  baseRevision = result.revision;
  return result;
}

/** @param {string} progressText @param {() => Promise<SaveResult>} send @returns {Save} */
function enqueue(progressText, send) {
  if (!queueLength) clearNotifications();
  queueLength++;
  generation++;
  document.body.setAttribute("aria-busy", "true");
  const save = queueTail.then(async () => {
    showNotification(progressText, "progress");
    const result = await send().catch((error) => void showNotification(getErrorMessage(error), "error"));
    await waitForPointerRelease();
    queueLength--;
    if (result) {
      showNotification(result.message, "success");
      saveEvents.dispatchEvent(new CustomEvent("saved", { detail: result }));
    }
    if (!queueLength) reloadStudy();
    return result ?? null;
  });
  queueTail = save;
  return save;
}

/** Load and render the study, and do so again when the background update ends. A new save supersedes it. */
export async function reloadStudy() {
  const reloadId = ++generation;
  const isSuperseded = () => reloadId !== generation;

  /** Return the status from before the load: if it is not updating, the overview is final. */
  async function loadAndRender() {
    /** @type {Status} */
    const status = await fetchJson("status");
    /** @type {Study} */
    const overview = await fetchJson("study");
    if (isSuperseded()) return status;
    setStudy(overview);
    unlistedSaves = [];
    Object.assign(updateStatus, { isUpdating: status.isUpdating, error: status.error });
    await renderView();
    if (isSuperseded()) return status;
    baseRevision = overview.revision;
    document.body.toggleAttribute("data-updating", status.isUpdating);
    document.body.removeAttribute("aria-busy");
    if (status.error && !status.isUpdating) showNotification(status.error, "error");
    return status;
  }

  try {
    let status = await loadAndRender();
    while (status.isUpdating && !isSuperseded()) {
      await sleep(POLL_INTERVAL_MS);
      status = await fetchJson("status");
      if (status.isUpdating || isSuperseded()) continue;
      if (status.message) showNotification(status.message, "success");
      status = await loadAndRender();
    }
  } finally {
    if (!isSuperseded()) document.body.removeAttribute("aria-busy");
  }
}

/** Reload if another tab or a shell has changed the study. */
export async function reloadIfChanged() {
  if (!study || isSaving()) return;
  /** @type {Status} */
  const { revision } = await fetchJson("status");
  if (revision !== study.revision && !isSaving()) await reloadStudy();
}
