// The messages at the foot of the page. An error stays until the next input, so a later success cannot hide it.

import { getElement, h } from "./dom.js";

const SUCCESS_TIMEOUT_MS = 8000;
const MAX_SUCCESS_COUNT = 3;

/** @typedef {"progress" | "success" | "error"} Level */

/** @param {string} text @param {Level} level */
export function showNotification(text, level) {
  const container = getElement("#notifications");
  clearNotifications("progress");
  [...container.children].find(({ textContent }) => textContent === text)?.remove();
  const element = container.appendChild(h("p", level, text));
  if (level === "success") setTimeout(() => element.remove(), SUCCESS_TIMEOUT_MS);
  [...container.querySelectorAll(".success")].slice(0, -MAX_SUCCESS_COUNT).forEach((older) => older.remove());
}

/** Remove the notifications of one level, or by default all. @param {Level} [level] */
export function clearNotifications(level) {
  for (const element of getElement("#notifications").querySelectorAll(level ? `.${level}` : "p")) element.remove();
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}
