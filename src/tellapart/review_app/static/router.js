// Renders the view that the URL's fragment names, so that reloading and the Back button work.

import { getElement, h, replaceContent, waitForPointerRelease } from "./dom.js";
import { clearNotifications, getErrorMessage } from "./notifications.js";
import { stopPlayback } from "./playback.js";

/**
 * `isNavigation` is false when the view on screen is rendered again for new data. A view may return the element
 * that it returned before. The element gets a "rendered" event once it is in the document.
 * @typedef {(argument: string, isNavigation: boolean) => HTMLElement | Promise<HTMLElement>} View
 */

/** @type {Record<string, View>} */
let views;
/** @type {(viewName: string) => HTMLElement[]} */
let createHeader;
let renderCount = 0;
/** @type {string | undefined} */
let renderedHash;

/** @param {typeof views} allViews The first is the default. @param {typeof createHeader} headerFactory */
export function initializeRouter(allViews, headerFactory) {
  [views, createHeader] = [allViews, headerFactory];
  addEventListener("hashchange", () => {
    clearNotifications("success");
    stopPlayback();
    return renderView();
  });
}

function parseRoute() {
  const [name, argument = ""] = location.hash.slice(1).split("/");
  return { name: Object.hasOwn(views, name) ? name : Object.keys(views)[0], argument };
}

export function renderHeader() {
  replaceContent(getElement("header"), createHeader(parseRoute().name));
}

export async function renderView() {
  const { name, argument } = parseRoute();
  const [renderId, isNavigation] = [++renderCount, location.hash !== renderedHash];
  let content;
  try {
    content = await views[name](argument, isNavigation);
  } catch (error) {
    content = h("p", "card", getErrorMessage(error));
  }
  await waitForPointerRelease();
  if (renderId !== renderCount) return;
  const main = getElement("main");
  renderHeader();
  if (main.firstChild !== content) replaceContent(main, content);
  if (isNavigation) {
    main.focus();
    scrollTo(0, 0);
  }
  renderedHash = location.hash;
  content.dispatchEvent(new Event("rendered"));
}
