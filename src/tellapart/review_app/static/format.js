// Formatting and parsing of times, counts and sentences.

/** Format as 4:05 or 1:04:05. @param {number} seconds */
export function formatTime(seconds, decimalCount = 0) {
  const rounded = Number(seconds.toFixed(decimalCount));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const remainder = (rounded % 60).toFixed(decimalCount).padStart(decimalCount ? 3 + decimalCount : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${remainder}` : `${minutes}:${remainder}`;
}

/** Invert `formatTime`; plain seconds are accepted too. Return NaN if `text` is no time. @param {string} text */
export function parseTime(text) {
  if (!/^\s*(\d+:){0,2}\d+([.,]\d*)?\s*$/.test(text)) return NaN;
  const parts = text.replace(",", ".").split(":");
  return parts.reduce((total, part) => 60 * total + Number(part), 0);
}

/** Format approximately, as "3 min". @param {number} seconds */
export function formatDuration(seconds) {
  const [unitSeconds, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "hours"];
  return `${Math.round(seconds / unitSeconds)} ${unit}`;
}

/** @param {number} fraction */
export function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}\u00a0%`;
}

/** @param {number} count @param {string} singular */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

/** Capitalise `text`, unless it starts with a label, and end it with one full stop. @param {string} text */
export function formatSentence(text) {
  return `${/^\w+_\d/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1)}.`.replace(/\.+$/, ".");
}

/** Join the items that are not empty. @param {(string | false | null)[]} items */
export function joinMetadata(...items) {
  return items.filter(Boolean).join(" · ");
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** @param {number} value @param {number} minimum @param {number} maximum */
export function clamp(value, minimum, maximum) {
  return Math.max(minimum, Math.min(value, maximum));
}
