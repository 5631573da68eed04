// The table of all persons in the study.

import { getSpeaker, study } from "./api.js";
import { createHeading, createPersonLink } from "./components.js";
import { DataTable } from "./data_table.js";
import { h } from "./dom.js";
import { formatCount, formatTime } from "./format.js";

/** @import {Person, Role} from "./api.js" */

/** @param {Role} role @returns {(person: Person) => boolean} */
function createRoleFilter(role) {
  return ({ speakerKeys }) => speakerKeys.some((key) => getSpeaker(key).role === role);
}

/** @param {Person} person */
function getStrongestEvidence({ speakerKeys }) {
  return speakerKeys.map(getSpeaker).reduce((best, next) => (next.confidence > best.confidence ? next : best)).evidence;
}

/** @param {Person} person */
function createLabelLinks({ labels, personId }) {
  const links = labels.map((label) => createPersonLink({ label, personId }));
  return h("div", "label-list", links);
}

/** @type {DataTable<Person>} */
const table = new DataTable({
  columns: [
    { name: "Person", renderCell: createLabelLinks, getSortKey: ({ labels }) => labels[0] },
    { name: "Name or id", class: "user-text", renderCell: ({ name }) => name, getSortKey: ({ name }) => name ?? "" },
    {
      name: "Evidence for the role",
      class: "wide",
      renderCell: (person) => h("span", "muted", getStrongestEvidence(person)),
    },
    {
      name: "Recordings",
      class: "number",
      renderCell: ({ speakerKeys }) => `${speakerKeys.length}`,
      getSortKey: ({ speakerKeys }) => speakerKeys.length,
    },
    {
      name: "People met",
      class: "number optional",
      renderCell: ({ partnerIds }) => `${partnerIds.length}`,
      getSortKey: ({ partnerIds }) => partnerIds.length,
    },
    {
      name: "Speech",
      class: "number",
      renderCell: ({ seconds }) => formatTime(seconds),
      getSortKey: ({ seconds }) => seconds,
    },
  ],
  filters: {
    Everyone: () => true,
    Doctors: createRoleFilter("doctor"),
    Patients: createRoleFilter("patient"),
    Others: createRoleFilter("other"),
    Unknown: createRoleFilter("unknown"),
  },
  getSearchText: ({ labels, name }) => [...labels, name].join(" "),
  searchPlaceholder: "Search labels, names and ids",
});

export function renderPersons() {
  const title = formatCount(study.persons.length, "person", "people");
  const subtitle = "A person keeps one number in every recording. The word before it is their role there.";
  return h("section", "", createHeading(title, subtitle), table.render(study.persons));
}
