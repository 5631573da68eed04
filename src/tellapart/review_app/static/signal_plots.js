// The waveform, and the spectrogram with its pitch contour. Both derive from the audio that is played.

import { study } from "./api.js";
import { h } from "./dom.js";
import { clamp } from "./format.js";
import { SAMPLE_RATE, getGain, getTileIndex, loadSamples, loadSpectrogram, splitByTile } from "./tiles.js";

/** @import {EditorState} from "./editor_state.js" */
/** @import {Clip, SpectrogramTile} from "./tiles.js" */
/** @typedef {(context: CanvasRenderingContext2D, width: number, height: number) => void} Painter */

export const PITCH_RANGE_HZ = [50, 500];
const DEBOUNCE_MS = 60; // so that a drag across hours fetches nothing on its way
const DYNAMIC_RANGE_DB = 55;
const PITCH_COLOR = "#0030ff";
const MAX_PITCH_JUMP = 1.25; // frequency ratio between frames above which the contour is not connected

/**
 * Create a canvas that is painted again when the viewport or its size changes.
 * @param {EditorState} state
 * @param {string} name
 * @param {(view: Clip) => Promise<Painter>} loadPainter
 */
function createSignalCanvas(state, name, loadPainter) {
  const canvas = h("canvas", { role: "img", "aria-label": name });
  let [timer, painted] = [0, { start: 0, end: 1 }];

  async function paintView() {
    const [ownTimer, start] = [timer, state.viewStart];
    const view = { key: state.key, start, end: Math.min(state.seconds, start + state.viewSeconds) };
    if (!canvas.clientWidth) return;
    const paint = await loadPainter(view);
    if (ownTimer !== timer || !canvas.clientWidth) return;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    paint(/** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d")), canvas.width, canvas.height);
    [painted, canvas.style.transform] = [view, ""];
    canvas.setAttribute("aria-busy", "false");
  }

  /** Until it is painted, the previous image is moved and scaled to its time. */
  function schedulePaint() {
    const scale = (painted.end - painted.start) / state.viewSeconds;
    canvas.style.transform = `translateX(${100 * state.toViewFraction(painted.start)}%) scaleX(${scale})`;
    canvas.setAttribute("aria-busy", "true");
    clearTimeout(timer);
    timer = setTimeout(paintView, DEBOUNCE_MS);
  }

  new ResizeObserver(schedulePaint).observe(canvas);
  state.subscribe(["viewport"], schedulePaint);
  return canvas;
}

/** @param {EditorState} state */
export function createWaveform(state) {
  return createSignalCanvas(state, "Waveform", async (view) => {
    const parts = splitByTile(view);
    const partSamples = await Promise.all(parts.map(loadSamples));
    return (context, width, height) => {
      const peaks = new Float32Array(width);
      const columnsPerSample = width / ((view.end - view.start) * SAMPLE_RATE);
      partSamples.forEach((samples, partIndex) => {
        const offset = (parts[partIndex].start - view.start) * SAMPLE_RATE;
        for (let index = 0; index < samples.length; index++) {
          const column = Math.floor((offset + index) * columnsPerSample);
          peaks[column] = Math.max(peaks[column], Math.abs(samples[index]));
        }
      });
      context.fillStyle = getComputedStyle(context.canvas).color;
      peaks.forEach((peak, column) => {
        const barHeight = Math.max(1, peak * getGain(view.key) * height);
        context.fillRect(column, (height - barHeight) / 2, 1, barHeight);
      });
    };
  });
}

/**
 * Return the mean level in dB of each pixel column and bin, by column.
 * @param {Clip} view
 * @param {SpectrogramTile[]} tiles
 * @param {number} width
 */
function resampleLevels(view, tiles, width) {
  const { binCount, frameRate, stepDb } = tiles[0];
  const [levels, columnSeconds] = [new Float32Array(width * binCount), (view.end - view.start) / width];
  for (let column = 0; column < width; column++) {
    const time = view.start + column * columnSeconds;
    const tile = tiles[getTileIndex(time) - getTileIndex(view.start)];
    const firstFrame = Math.floor((time % study.tileSeconds) * frameRate);
    const stopFrame = Math.min(firstFrame + Math.ceil(columnSeconds * frameRate), tile.levels.length / binCount);
    for (let frame = firstFrame; frame < stopFrame; frame++) {
      for (let bin = 0; bin < binCount; bin++) {
        levels[column * binCount + bin] += (stepDb * tile.levels[frame * binCount + bin]) / (stopFrame - firstFrame);
      }
    }
  }
  return levels;
}

/**
 * Map the top `DYNAMIC_RANGE_DB` of `levels` to grey, with black for the maximum.
 * @param {Float32Array} levels
 * @param {number} width
 */
function renderLevels(levels, width) {
  const binCount = levels.length / width;
  const maxLevel = levels.reduce((maximum, level) => Math.max(maximum, level), DYNAMIC_RANGE_DB);
  const image = new ImageData(width, binCount);
  levels.forEach((level, index) => {
    const pixel = (binCount - 1 - (index % binCount)) * width + Math.floor(index / binCount);
    image.data[4 * pixel + 3] = 255 * clamp(1 - (maxLevel - level) / DYNAMIC_RANGE_DB, 0, 1);
  });
  const canvas = h("canvas", { width, height: binCount });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/** @param {Clip} view @param {SpectrogramTile[]} tiles @param {number} width @param {number} height */
function tracePitch(view, tiles, width, height) {
  const [path, [minHz, maxHz]] = [new Path2D(), PITCH_RANGE_HZ];
  let previousHz = 0;
  tiles.forEach(({ pitchHz, pitchRate }, tileOffset) => {
    const tileStart = (getTileIndex(view.start) + tileOffset) * study.tileSeconds;
    pitchHz.forEach((hz, frame) => {
      const x = (width * (tileStart + (frame + 0.5) / pitchRate - view.start)) / (view.end - view.start);
      const isConnected = hz < MAX_PITCH_JUMP * previousHz && previousHz < MAX_PITCH_JUMP * hz;
      if (hz) path[isConnected ? "lineTo" : "moveTo"](x, (height * (maxHz - hz)) / (maxHz - minHz));
      previousHz = hz;
    });
  });
  return path;
}

/** @param {EditorState} state */
export function createSpectrogram(state) {
  return createSignalCanvas(state, "Spectrogram with pitch contour", async (view) => {
    const tiles = await Promise.all(splitByTile(view).map(loadSpectrogram));
    return (context, width, height) => {
      context.drawImage(renderLevels(resampleLevels(view, tiles, width), width), 0, 0, width, height);
      const contour = tracePitch(view, tiles, width, height);
      context.lineCap = context.lineJoin = "round";
      Object.assign(context, { strokeStyle: "white", lineWidth: 3.5 * devicePixelRatio }).stroke(contour);
      Object.assign(context, { strokeStyle: PITCH_COLOR, lineWidth: 1.75 * devicePixelRatio }).stroke(contour);
    };
  });
}
