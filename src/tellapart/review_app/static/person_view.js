// One person: their visits, the evidence for their role, and their measures.

import { fetchVisits, getSpeaker, study } from "./api.js";
import {
  createHeading,
  createListenButton,
  createManifestLine,
  createPersonLink,
  createRecordingLink,
  createSetRoleButton,
  fetchClips,
  hasAudio,
} from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDuration, formatPercent, formatSentence, formatTime, joinMetadata } from "./format.js";
import { createButton, getDigitKey } from "./keyboard.js";
import { createMeasurePlots } from "./measure_plots.js";
import { createPlayButton } from "./playback.js";
import { saveCorrection } from "./save_queue.js";

/** @import {Person, Speaker, Visit} from "./api.js" */

/** @type {Person | undefined} */
let displayedPerson;
/** The person chosen for a merge, which persists while the view is rendered again. */
let mergeCandidateId = "";

/** @param {Visit} visit @param {number} index @param {Visit[]} visits */
function createVisitRow({ recording, speaker: name, date }, index, visits) {
  const speaker = /** @type {Speaker} */ (recording.speakers.find(({ speaker }) => speaker === name));
  const partners = recording.speakers.filter((other) => other !== speaker).map(createPersonLink);
  const detachSpeaker = () => saveCorrection({ kind: "Detach", voice: [recording.key, name] });
  const controls = [
    createListenButton(speaker, { key: getDigitKey(index), class: "subtle" }),
    createSetRoleButton(speaker),
    visits.length > 1 && createButton("Detach", detachSpeaker, { class: "subtle", title: "Here it is someone else" }),
  ];
  const confidence = speaker.confidence > 0 && h("span", "muted", ` Confidence ${formatPercent(speaker.confidence)}.`);
  return h(
    "tr",
    "",
    h("td", "muted nowrap", date ?? `${index + 1}`),
    h("td", "title", createRecordingLink(recording), createManifestLine(recording)),
    h("td", "", h("div", `label ${speaker.role}`, speaker.role), formatSentence(speaker.evidence), confidence),
    h("td", "optional", h("div", "label-list", partners)),
    h("td", "optional", formatTime(speaker.seconds)),
    h("td", "", h("div", "row controls", controls)),
  );
}

/** @param {Visit[]} visits */
function createVisitTable(visits) {
  const headerCells = ["Visit", "Recording", "Role", "With", "Speech", ""].map((name) =>
    h("th", ["With", "Speech"].includes(name) ? "optional" : "", name),
  );
  const table = h("table", "", h("thead", "", h("tr", "", headerCells)), h("tbody", "", visits.map(createVisitRow)));
  return h("div", "card flush visits", table);
}

/** Return the person's speaker with the most audio to listen to. @param {Person} person */
function findLongestSpeaker({ speakerKeys }) {
  return speakerKeys
    .map(getSpeaker)
    .sort((a, b) => Number(hasAudio(b)) - Number(hasAudio(a)) || b.seconds - a.seconds)[0];
}

/** Persons who share a recording with `person` are someone else, so they are not offered. @param {Person} person */
function createMergeCard(person) {
  const candidates = study.persons.filter(
    ({ personId }) => personId !== person.personId && !person.partnerIds.includes(personId),
  );
  if (!candidates.length) return null;
  const options = candidates.map(({ personId, labels, name, speakerKeys }) => {
    const text = [...labels, name, formatCount(speakerKeys.length, "recording")].filter(Boolean).join(", ");
    return h("option", { value: personId, selected: `${personId}` === mergeCandidateId }, text);
  });
  const select = h("select", "", h("option", "", "Choose a person…"), options);
  const getCandidate = () => candidates[select.selectedIndex - 1];
  const getClips = async () =>
    (await Promise.all([person, getCandidate()].map(findLongestSpeaker).map(fetchClips))).flat();
  const mergePersons = () =>
    saveCorrection({ kind: "Merge", first: person.speakerKeys[0], second: getCandidate().speakerKeys[0] });
  const buttons = [
    createPlayButton("Listen to both", "merge", getClips, { disabled: !getCandidate() }),
    createButton("Merge them", mergePersons, { disabled: !getCandidate() }),
  ];
  select.onchange = () => {
    mergeCandidateId = select.value;
    buttons.forEach((button) => (button.disabled = !getCandidate()));
  };
  return h("div", "card row", h("label", "row", "Is this the same person as", select), buttons);
}

/** If a merge has removed the displayed person, return the one who now has their speakers. @param {number} personId */
function findPerson(personId) {
  const previousKey = displayedPerson?.personId === personId && `${displayedPerson.speakerKeys[0]}`;
  displayedPerson =
    study.persons.find((person) => person.personId === personId) ??
    study.persons.find(({ speakerKeys }) => speakerKeys.some((key) => `${key}` === previousKey));
  if (!displayedPerson) throw new Error("The study has no such person. They may have been merged with another.");
  if (displayedPerson.personId !== personId) history.replaceState(null, "", `#person/${displayedPerson.personId}`);
  return displayedPerson;
}

/** @type {import("./router.js").View} */
export async function renderPerson(argument, isNavigation) {
  if (isNavigation) mergeCandidateId = "";
  const person = findPerson(Number(argument));
  const { orderedBy, columns, visits } = await fetchVisits(person.personId);
  const metadata = joinMetadata(
    person.name,
    formatCount(visits.length, "recording"),
    `${formatDuration(person.seconds)} of speech`,
    `met ${formatCount(person.partnerIds.length, "person", "people")}`,
  );
  const order = visits.length > 1 && h("span", "muted", ` by visit, in order of ${orderedBy}`);
  return h(
    "section",
    "",
    createHeading(person.labels.join(", "), metadata),
    createVisitTable(visits),
    createMergeCard(person),
    h("div", "card", h("h2", "", "Measures", order), createMeasurePlots(columns, visits)),
  );
}
