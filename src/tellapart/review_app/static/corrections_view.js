// The history of corrections, from this page and from `tellapart fix`.

import { study } from "./api.js";
import { createHeading } from "./components.js";
import { DataTable } from "./data_table.js";
import { h } from "./dom.js";
import { formatCount } from "./format.js";
import { createButton } from "./keyboard.js";
import { undoCorrection } from "./save_queue.js";

/** @import {Correction} from "./api.js" */

const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {Correction} correction */
function createTimestamp({ createdAt }) {
  return createdAt && h("time", { class: "muted", datetime: createdAt }, dateFormat.format(new Date(createdAt)));
}

/** @type {DataTable<Correction>} */
const table = new DataTable({
  columns: [
    {
      name: "No.",
      class: "number",
      renderCell: ({ number }) => `${number}`,
      getSortKey: ({ number }) => number,
      isDescending: true,
    },
    {
      name: "Recording",
      class: "title user-text",
      renderCell: ({ location }) => location,
      getSortKey: ({ location }) => location,
    },
    { name: "What", class: "wide", renderCell: ({ description }) => description },
    { name: "Who", renderCell: ({ author }) => author, getSortKey: ({ author }) => author },
    { name: "When", renderCell: createTimestamp },
    { name: "", renderCell: ({ number }) => createButton("Undo", () => undoCorrection(number), { class: "subtle" }) },
  ],
  filters: { "All corrections": () => true },
  getSearchText: ({ location, description, author, createdAt }) => [location, description, author, createdAt].join(" "),
  searchPlaceholder: "Search corrections",
});

export function renderCorrections() {
  const { corrections } = study;
  const subtitle = "Each has the labels of the time when it was made, and stays when you run the study again.";
  const heading = createHeading(formatCount(corrections.length, "correction"), subtitle);
  return h("section", "", heading, corrections.length > 0 && table.render(corrections));
}
