// Keyboard shortcuts. Each control declares its key in `data-key` and displays it, so there is no table of shortcuts.

import { h } from "./dom.js";

/** @type {Record<string, string>} */
const KEY_LABELS = {
  " ": "Space",
  arrowleft: "←",
  arrowright: "→",
  arrowup: "↑",
  arrowdown: "↓",
  escape: "Esc",
  delete: "Del",
  "-": "−",
};
/** @type {Record<string, string>} */
const KEY_ALIASES = { "=": "+", backspace: "delete" };

/** @param {string} key */
export function createKeycap(key) {
  return h("kbd", { "aria-hidden": "true" }, KEY_LABELS[key] ?? key.toUpperCase());
}

/** Return the attributes that bind a control to `key`, a `KeyboardEvent.key` in lower case. @param {string} [key] */
export function getShortcutAttributes(key) {
  return { "data-key": key, "aria-keyshortcuts": key === " " ? "Space" : key };
}

/** Return the digit key of the item at `index`, if there is one. @param {number} index */
export function getDigitKey(index) {
  return index < 9 ? `${index + 1}` : undefined;
}

/** @typedef {{key?: string} & import("./dom.js").Attributes} ButtonOptions */

/** @param {import("./dom.js").Child} content @param {() => unknown} onclick @param {ButtonOptions} options */
export function createButton(content, onclick, { key, ...attributes } = {}) {
  return h("button", { onclick, ...getShortcutAttributes(key), ...attributes }, key && createKeycap(key), content);
}

/** @param {string} text @param {string} href @param {string} key */
export function createLinkButton(text, href, key, className = "") {
  return h("a", { class: `button ${className}`, href, ...getShortcutAttributes(key) }, createKeycap(key), text);
}

/** Of the browser's own shortcuts, only Ctrl+Z is taken. @param {KeyboardEvent} event */
function getShortcutKey({ key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey) return key === "z" && !altKey ? "u" : "";
  return KEY_ALIASES[key.toLowerCase()] ?? key.toLowerCase();
}

/** @param {KeyboardEvent} event */
export function handleKeydown(event) {
  const [key, { target }] = [getShortcutKey(event), event];
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    if (key === "escape") target.blur();
    return;
  }
  if (key === " " && target instanceof Element && target.matches("button, summary")) return;
  const scope = document.querySelector("dialog[open]") ?? document;
  const control = scope.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (!(control instanceof HTMLElement)) return;
  event.preventDefault();
  if (control instanceof HTMLInputElement) control.select();
  // Auto-repeat only navigates: it must not repeat an edit or an answer.
  else if (!event.repeat || key.startsWith("arrow")) control.click();
}

/** A mouse click leaves the focus off the button, so that Space still means playback. @param {MouseEvent} event */
export function releaseButtonFocus({ detail: clickCount }) {
  if (clickCount && document.activeElement instanceof HTMLButtonElement) document.activeElement.blur();
}
