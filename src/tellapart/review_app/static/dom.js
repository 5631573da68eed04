// Element construction. A string becomes a text node or an attribute value, so user data is never parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {(Child | Child[])[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} T
 * @param {T} element
 * @param {string | Attributes} attributes A string is the class. A function is an event listener.
 * @param {Children} children
 */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Create an HTML element, in the manner of hyperscript.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = "", ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {string | Attributes} attributes @param {Children} children */
export function svg(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Return an element of index.html. @param {string} selector */
export function getElement(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Position `element` between two fractions of its parent's width.
 * @param {HTMLElement} element
 * @param {number} left
 */
export function setHorizontalExtent(element, left, right = left) {
  Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
  return element;
}

/**
 * Replace the children of `parent`. If one of its controls had the focus, the new control at that index gets it.
 * @param {HTMLElement} parent
 * @param {Children} children
 */
export function replaceContent(parent, ...children) {
  const listControls = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button, input, select")]);
  const focusIndex = listControls().findIndex((control) => control === document.activeElement);
  parent.replaceChildren();
  populateElement(parent, {}, children);
  listControls()[focusIndex]?.focus({ preventScroll: true });
}

let isPointerDown = false;
addEventListener("pointerdown", (event) => (isPointerDown = event.button === 0), { capture: true });
for (const type of ["pointerup", "pointercancel", "change", "keydown", "blur"]) {
  addEventListener(type, () => (isPointerDown = false), { capture: type !== "blur" });
}

/** Resolve once no click or drag is under way. Replacing its target meanwhile would lose it. */
export async function waitForPointerRelease() {
  while (isPointerDown) await sleep(20);
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
