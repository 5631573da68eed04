// A person's measures over their visits: one small plot per measure, labelled with dates and values.

import { h, svg } from "./dom.js";

/** @import {MeasureColumn, Visit} from "./api.js" */

const PRIMARY_MEASURES = [
  "speech_share",
  "turn_median",
  "pause_mean",
  "latency_median",
  "articulation_rate",
  "pitch_median",
  "pitch_sd",
  "hnr",
];
const PLOT = { width: 290, height: 132, left: 72, right: 264, top: 22, bottom: 94, lineHeight: 13 };
const MAX_LABELLED_VISITS = 5;
const MIN_RELATIVE_RANGE = 0.3; // so that a negligible difference does not look like a trend

/** @param {number} value */
function formatValue(value) {
  return `${Math.abs(value) < 1000 ? Number(value.toPrecision(3)) : Math.round(value)}`;
}

/** Return round limits for the vertical axis. @param {number[]} values */
function computeAxisLimits(values) {
  const [minimum, maximum] = [Math.min(...values), Math.max(...values)];
  const minRange = MIN_RELATIVE_RANGE * Math.max(Math.abs(minimum), Math.abs(maximum)) || 1;
  const padding = Math.max(0, minRange - (maximum - minimum)) / 2;
  const step = 10 ** Math.floor(Math.log10((maximum - minimum + 2 * padding) / 2));
  const lower = Math.floor((minimum - padding) / step) * step;
  return [minimum < 0 ? lower : Math.max(0, lower), Math.ceil((maximum + padding) / step) * step];
}

/** Return the lines of a tick label: an ISO date as "03-05" over "2024". @param {Visit} visit @param {number} index */
function getTickLines({ date }, index) {
  const match = date?.match(/^(\d{4})-(\d\d-\d\d)/);
  return match ? [match[2], match[1]] : [date?.slice(0, 10) ?? `visit ${index + 1}`];
}

/** @param {(number | string)[]} values A string leaves a gap in the line. @param {Visit[]} visits */
function createLineChart(values, visits) {
  const { width, height, left, right, top, bottom, lineHeight } = PLOT;
  const [lower, upper] = computeAxisLimits(values.filter((value) => typeof value === "number"));
  const getY = (/** @type {number} */ value) => bottom - ((bottom - top) * (value - lower)) / (upper - lower);
  const descriptions = values.map((value, index) => {
    const { recording, date } = visits[index];
    return `${recording.name}${date ? ` (${date})` : ""}: ${typeof value === "number" ? formatValue(value) : value}`;
  });
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": descriptions.join("; ") });
  for (const limit of [lower, upper]) {
    chart.append(svg("path", { class: "grid-line", d: `M${left - 22} ${getY(limit)}H${right + 22}` }));
    chart.append(svg("text", { class: "axis-value", x: left - 28, y: getY(limit) }, formatValue(limit)));
  }
  const stepX = (right - left) / (values.length - 1);
  values.forEach((value, index) => {
    const [x, previous] = [left + stepX * index, values[index - 1]];
    const isLabelled = index % Math.ceil(values.length / MAX_LABELLED_VISITS) === 0;
    const tickLines = isLabelled ? getTickLines(visits[index], index) : [];
    chart.append(...tickLines.map((line, row) => svg("text", { x, y: bottom + (row + 1.2) * lineHeight }, line)));
    if (typeof value !== "number") return;
    if (typeof previous === "number") {
      chart.append(svg("path", { class: "line", d: `M${x - stepX} ${getY(previous)}L${x} ${getY(value)}` }));
    }
    chart.append(svg("circle", { cx: x, cy: getY(value), r: 4 }, svg("title", "", descriptions[index])));
    if (isLabelled)
      chart.append(svg("text", { class: "point-value", x, y: getY(value) - lineHeight }, formatValue(value)));
  });
  return chart;
}

/** @param {MeasureColumn} column @param {Visit[]} visits @param {string} section */
function createPlot({ name, unit, definition }, visits, section) {
  const values = visits.map(({ sections }) => sections[section]?.[name] ?? "not measured");
  const firstNumber = values.find((value) => typeof value === "number");
  const title = name.replaceAll("_", " ").replace(/\b(sd|hnr|cpps|snr)\b/, (acronym) => acronym.toUpperCase());
  const caption = h("figcaption", { title: definition }, title, h("span", "muted", ` (${unit})`));
  if (firstNumber === undefined) return h("figure", "", caption, h("p", "muted", `None: ${values[0]}`));
  const content =
    visits.length > 1 ? createLineChart(values, visits) : h("p", "single-value", formatValue(firstNumber));
  return h("figure", "", caption, content);
}

/** @param {MeasureColumn[]} columns @param {Visit[]} visits */
export function createMeasurePlots(columns, visits) {
  const sections = [...new Set(visits.flatMap((visit) => Object.keys(visit.sections)))];
  if (!sections.length) {
    return h(
      "p",
      "muted",
      "To see them here, run ",
      h("code", "", "tellapart measure"),
      " on this study, then reload.",
    );
  }
  return sections.map((section) => {
    const createGrid = (/** @type {boolean} */ isPrimary) => {
      const selected = columns.filter(({ name }) => PRIMARY_MEASURES.includes(name) === isPrimary);
      const plots = selected.map((column) => createPlot(column, visits, section));
      return h("div", "plots", plots);
    };
    const otherMeasures = h("details", "", h("summary", "", "All other measures"), createGrid(false));
    return h("div", "", section && h("h3", "user-text", section), createGrid(true), otherMeasures);
  });
}
