// Audio and spectrograms are fetched in tiles of fixed duration, so a recording of any length opens at once, anywhere.

import { fetchJson, sendRequest, study } from "./api.js";

/** @typedef {{key: string, start: number, end: number}} Clip An interval of the recording `key`. */

/**
 * @typedef {object} SpectrogramTile
 * @property {Uint8Array} levels By frame, then by frequency bin, in steps of `stepDb`.
 * @property {number} stepDb
 * @property {number} binCount
 * @property {number} frameRate
 * @property {number[]} pitchHz 0 where the audio is unvoiced.
 * @property {number} pitchRate
 */

export const SAMPLE_RATE = 16000;
const MAX_CACHED_TILES = 60;
const TARGET_PEAK = 0.8;
const MAX_GAIN = 100;

/** Ordered from least to most recently used. @type {Map<string, Promise<any>>} */
const cache = new Map();
/** @type {Map<string, number>} */
const peaksByRecording = new Map();

/** @template T @param {string} path @param {(path: string) => Promise<T>} load @returns {Promise<T>} */
function loadCached(path, load) {
  const tile = cache.get(path) ?? load(path);
  tile.catch(() => cache.delete(path));
  cache.delete(path);
  cache.set(path, tile);
  for (const oldest of [...cache.keys()].slice(0, -MAX_CACHED_TILES)) cache.delete(oldest);
  return tile;
}

/** @param {number} time */
export function getTileIndex(time) {
  return Math.floor(time / study.tileSeconds);
}

/** Split `clip` into parts that each lie within one tile. @param {Clip} clip */
export function splitByTile({ key, start, end }) {
  const parts = [];
  for (let edge = getTileIndex(start) * study.tileSeconds; edge < end; edge += study.tileSeconds) {
    parts.push({ key, start: Math.max(start, edge), end: Math.min(end, edge + study.tileSeconds) });
  }
  return parts;
}

/** @param {Clip} part Lies within one tile. */
export async function loadSamples({ key, start, end }) {
  const index = getTileIndex(start);
  const tile = await loadCached(`audio/${key}/${index}`, async (path) => {
    const samples = new Float32Array(await (await sendRequest(path)).arrayBuffer());
    const peak = samples.reduce((maximum, sample) => Math.max(maximum, Math.abs(sample)), 0);
    peaksByRecording.set(key, Math.max(peak, peaksByRecording.get(key) ?? 0));
    return samples;
  });
  const [first, last] = [start, end].map((time) => Math.round((time - index * study.tileSeconds) * SAMPLE_RATE));
  return tile.subarray(first, last);
}

/** @param {Clip} part Lies within one tile, all of which is returned. @returns {Promise<SpectrogramTile>} */
export function loadSpectrogram(part) {
  return loadCached(`spectrogram/${part.key}/${getTileIndex(part.start)}`, async (path) => {
    await loadSamples(part); // the server then has the tile decoded, and the waveform comes first
    const tile = await fetchJson(path);
    const bytes = atob(tile.levels);
    return { ...tile, levels: new Uint8Array(bytes.length).map((_, index) => bytes.charCodeAt(index)) };
  });
}

/** Return the gain that normalises a recording, by the peak of the tiles loaded so far. @param {string} key */
export function getGain(key) {
  return Math.min(MAX_GAIN, TARGET_PEAK / (peaksByRecording.get(key) ?? 1));
}
