// A paginated table with sorting, filters and search.

import { h, replaceContent } from "./dom.js";
import { clamp } from "./format.js";
import { createButton, createKeycap, getShortcutAttributes } from "./keyboard.js";

/** @import {Child} from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: Row) => Child | Child[]} renderCell
 * @property {(row: Row) => string | number} [getSortKey]
 * @property {boolean} [isDescending] Whether the first click sorts in descending order.
 * @property {string} [class]
 * @property {string} [tooltip]
 */

const PAGE_SIZE = 25;
const collator = new Intl.Collator(undefined, { numeric: true });

/** Remove case and diacritics, so that "jose" matches "José". @param {string} text */
function normalizeText(text) {
  return text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
}

/** Its sort order, filter, search and page persist across renders. @template Row */
export class DataTable {
  #sortColumnIndex = 0;
  #isReversed = false;
  #searchText = "";
  #pageIndex = 0;
  #filterName;
  #config;

  /**
   * @param {object} config
   * @param {Column<Row>[]} config.columns
   * @param {Record<string, (row: Row) => boolean>} config.filters The first is the default.
   * @param {(row: Row) => string} config.getSearchText
   * @param {string} config.searchPlaceholder
   * @param {(rows: Row[], body: HTMLElement) => unknown} [config.onPageRendered]
   */
  constructor(config) {
    this.#config = config;
    this.#filterName = Object.keys(config.filters)[0];
  }

  /** @param {Row[]} rows @param {Child} [toolbarContent] */
  render(rows, toolbarContent) {
    const container = h("div", "card flush");
    const { filters, searchPlaceholder: placeholder } = this.#config;
    const options = Object.keys(filters).map((name) => h("option", { selected: name === this.#filterName }, name));
    const filter = h("select", { "aria-label": "Show" }, options);
    const search = h("input", {
      type: "search",
      placeholder,
      "aria-label": placeholder,
      ...getShortcutAttributes("/"),
    });
    search.value = this.#searchText;
    search.oninput = filter.onchange = () => {
      [this.#searchText, this.#filterName] = [search.value, filter.value];
      this.#renderPage(container, rows, 0);
    };
    this.#renderPage(container, rows, this.#pageIndex);
    const searchField = h("label", "field", search, createKeycap("/"));
    return h("div", "", h("div", "row toolbar", searchField, options.length > 1 && filter, toolbarContent), container);
  }

  #getSortDirection() {
    return Boolean(this.#config.columns[this.#sortColumnIndex].isDescending) === this.#isReversed ? 1 : -1;
  }

  /** @param {Row[]} rows */
  #selectRows(rows) {
    const { columns, filters, getSearchText } = this.#config;
    const terms = normalizeText(this.#searchText).split(/\s+/).filter(Boolean);
    const [getSortKey, direction] = [columns[this.#sortColumnIndex].getSortKey ?? (() => 0), this.#getSortDirection()];
    return rows
      .filter((row) => filters[this.#filterName](row))
      .filter((row) => terms.every((term) => normalizeText(getSearchText(row)).includes(term)))
      .map((row) => ({ row, key: getSortKey(row) }))
      .sort(({ key: a }, { key: b }) => direction * (typeof a === "number" ? a - +b : collator.compare(a, `${b}`)))
      .map(({ row }) => row);
  }

  /** @param {HTMLElement} container @param {Row[]} rows @param {number} pageIndex */
  #renderPage(container, rows, pageIndex) {
    const [{ columns, onPageRendered }, selectedRows] = [this.#config, this.#selectRows(rows)];
    this.#pageIndex = clamp(pageIndex, 0, Math.ceil(selectedRows.length / PAGE_SIZE) - 1);
    const pageRows = selectedRows.slice(this.#pageIndex * PAGE_SIZE, (this.#pageIndex + 1) * PAGE_SIZE);
    const goToPage = (/** @type {number} */ index) => this.#renderPage(container, rows, index);
    const createCells = (/** @type {Row} */ row) =>
      columns.map((column) => h("td", column.class, column.renderCell(row)));
    const bodyRows = pageRows.map((row) => h("tr", "", createCells(row)));
    const headerCells = columns.map((_, index) => this.#createHeaderCell(index, goToPage));
    const body = h("tbody", "", bodyRows);
    const table = h("table", "", h("thead", "", h("tr", "", headerCells)), body);
    replaceContent(container, table, this.#createPager(selectedRows.length, goToPage));
    onPageRendered?.(pageRows, body);
  }

  /** @param {number} index @param {(pageIndex: number) => void} goToPage */
  #createHeaderCell(index, goToPage) {
    const { name, getSortKey, tooltip, class: className } = this.#config.columns[index];
    const isSorted = index === this.#sortColumnIndex;
    const sortRows = () => {
      [this.#sortColumnIndex, this.#isReversed] = [index, isSorted && !this.#isReversed];
      goToPage(0);
    };
    const order = isSorted && (this.#getSortDirection() > 0 ? "ascending" : "descending");
    const attributes = { class: className, title: tooltip, "aria-sort": order };
    return h("th", attributes, getSortKey ? createButton(name, sortRows) : name);
  }

  /** @param {number} rowCount @param {(pageIndex: number) => void} goToPage */
  #createPager(rowCount, goToPage) {
    if (rowCount <= PAGE_SIZE) return !rowCount && h("p", "muted pager", "Nothing matches.");
    const [first, last] = [this.#pageIndex * PAGE_SIZE + 1, Math.min(rowCount, (this.#pageIndex + 1) * PAGE_SIZE)];
    return h(
      "div",
      "row pager",
      createButton("Previous", () => goToPage(this.#pageIndex - 1), { key: "arrowleft", disabled: first === 1 }),
      h("span", "muted", `${first} to ${last} of ${rowCount}`),
      createButton("Next", () => goToPage(this.#pageIndex + 1), { key: "arrowright", disabled: last === rowCount }),
    );
  }
}
