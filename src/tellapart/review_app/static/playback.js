// Plays a sequence of clips. One playback runs at a time, and it continues while its view is rendered again.

import { h, sleep } from "./dom.js";
import { createButton } from "./keyboard.js";
import { SAMPLE_RATE, getGain, loadSamples, splitByTile } from "./tiles.js";

/** @import {Clip} from "./tiles.js" */
/** @typedef {(clip: Clip, time: number) => void} ProgressListener */

const LOOKAHEAD_SECONDS = 8;
const GAP_SECONDS = 0.25; // between clips that are not contiguous
const TICK_MS = 40;

/** @type {{id: string, context: AudioContext} | null} */
let activePlayback = null;

/** @param {typeof activePlayback} playback */
function setActivePlayback(playback) {
  activePlayback?.context.close();
  activePlayback = playback;
  for (const button of document.querySelectorAll("[data-playback]")) {
    button.setAttribute("aria-pressed", `${button.getAttribute("data-playback") === playback?.id}`);
  }
}

export function stopPlayback() {
  setActivePlayback(null);
}

/** @param {AudioContext} context @param {Float32Array<ArrayBuffer>} samples @param {number} gain @param {number} time */
function scheduleSamples(context, samples, gain, time) {
  const buffer = context.createBuffer(1, samples.length, SAMPLE_RATE);
  buffer.copyToChannel(samples, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(new GainNode(context, { gain })).connect(context.destination);
  source.start(time);
}

/**
 * Replace the active playback. Resolves when the clips end or are stopped.
 * @param {string} id
 * @param {() => Clip[] | Promise<Clip[]>} getClips
 * @param {ProgressListener} [onProgress] Called every `TICK_MS` with the position.
 */
async function playClips(id, getClips, onProgress) {
  const context = new AudioContext({ sampleRate: SAMPLE_RATE });
  setActivePlayback({ id, context });
  const isActive = () => activePlayback?.context === context;
  const waitUntil = async (/** @type {number} */ time) => {
    while (isActive() && context.currentTime < time) await sleep(TICK_MS);
  };
  /** @type {{clip: Clip, time: number}[]} */
  const schedule = [];
  const timer = setInterval(() => {
    const entry = isActive() && schedule.findLast(({ time }) => time <= context.currentTime);
    if (entry) onProgress?.(entry.clip, Math.min(entry.clip.end, entry.clip.start + context.currentTime - entry.time));
  }, TICK_MS);
  let endTime = 0;
  try {
    for (const clip of (await getClips()).flatMap(splitByTile)) {
      const samples = await loadSamples(clip);
      if (!isActive()) break;
      if (!samples.length) continue;
      const isContiguous = clip.start === (schedule.at(-1)?.clip.end ?? clip.start);
      const time = Math.max(context.currentTime + TICK_MS / 1000, endTime + (isContiguous ? 0 : GAP_SECONDS));
      scheduleSamples(context, samples, getGain(clip.key), time);
      schedule.push({ clip, time });
      endTime = time + samples.length / SAMPLE_RATE;
      await waitUntil(endTime - LOOKAHEAD_SECONDS);
    }
    await waitUntil(endTime);
  } finally {
    clearInterval(timer);
    if (isActive()) stopPlayback();
  }
}

/**
 * Create a button that starts and stops a playback. Buttons with the same `id` control the same one.
 * @param {string} text
 * @param {string} id
 * @param {() => Clip[] | Promise<Clip[]>} getClips
 * @param {import("./keyboard.js").ButtonOptions} options
 * @param {ProgressListener} [onProgress]
 */
export function createPlayButton(text, id, getClips, options = {}, onProgress) {
  const togglePlayback = () => (activePlayback?.id === id ? stopPlayback() : playClips(id, getClips, onProgress));
  const state = { "data-playback": id, "aria-pressed": `${activePlayback?.id === id}` };
  return createButton(h("span", "playable", text), togglePlayback, { ...options, ...state });
}
