// The client of the server's API, and the types of its responses, which views.py builds.

/** @typedef {"doctor" | "patient" | "other" | "unknown"} Role */
/** @typedef {[start: number, end: number]} Span */
/** @typedef {[recording: string, speaker: string]} SpeakerKey */
/** @typedef {{start: number, end: number, speaker: string}} Turn */
/** @typedef {{kind: string} & Record<string, unknown>} Request A `Request` of editing/requests.py. */
/** @typedef {{key: string, text: string, request: Request}} Answer */

/**
 * @typedef {object} Speaker
 * @property {string} recording
 * @property {string} speaker
 * @property {number} personId
 * @property {string} label
 * @property {Role} role
 * @property {number} confidence
 * @property {string} evidence
 * @property {number} seconds
 * @property {number} talkShare
 * @property {Role | null} suggestedRole
 * @property {number | null} suggestedProbability
 * @property {boolean} isRoleConfirmed
 */

/**
 * @typedef {object} Recording
 * @property {string} key
 * @property {string} name
 * @property {string[]} filenames
 * @property {"done" | "pending" | "failed" | "missing" | "withheld"} status
 * @property {string | null} failure
 * @property {number} seconds
 * @property {number | null} impurity
 * @property {boolean} isChecked
 * @property {Record<string, string>} manifestValues
 * @property {Speaker[]} speakers Doctors first, then patients.
 * @property {number[]} reviewItemIndices
 */

/**
 * @typedef {object} Person
 * @property {number} personId
 * @property {string[]} labels
 * @property {string | null} name
 * @property {SpeakerKey[]} speakerKeys
 * @property {number[]} partnerIds
 * @property {number} seconds
 */

/**
 * @typedef {object} ReviewItem
 * @property {string} kind
 * @property {string} recording
 * @property {SpeakerKey[]} speakerKeys
 * @property {string} question
 * @property {string} reason
 * @property {Role | null} suggestion
 * @property {Answer[]} answers
 * @property {string} hint What to do if no answer fits.
 */

/** @typedef {{number: number, location: string, description: string, author: string, createdAt: string}} Correction */

/**
 * @typedef {object} Study
 * @property {string} name
 * @property {number} revision
 * @property {boolean} isWordless
 * @property {number} tileSeconds
 * @property {Recording[]} recordings
 * @property {Person[]} persons
 * @property {ReviewItem[]} reviewItems
 * @property {Correction[]} corrections
 */

/**
 * @typedef {object} RecordingDetail
 * @property {Recording} recording
 * @property {Turn[]} turns
 * @property {Span[]} excludedSpans
 * @property {Span[]} uncertainSpans
 * @property {Span[]} overlapSpans
 * @property {boolean} isOverlapDropped
 * @property {string[]} warnings
 * @property {Record<string, {soloSpans: Span[], clips: Span[], answers: Answer[]}>} speakerDetails
 * @property {Answer[]} speakerCountAnswers
 */

/**
 * @typedef {object} SaveResult
 * @property {number} revision
 * @property {number} number The correction that was made or undone.
 * @property {string} message
 * @property {RecordingDetail | null} detail That of the recording whose turns were edited.
 */

/** @typedef {{revision: number, isUpdating: boolean, error: string | null, message: string}} Status */
/** @typedef {Record<string, Span[]>} SpeakerSpans */
/** @typedef {{name: string, unit: string, definition: string}} MeasureColumn */
/** @typedef {Record<string, number | string>} MeasureValues By column: a number, or the reason why there is none. */

/**
 * @typedef {object} Visit
 * @property {Recording} recording
 * @property {string} speaker
 * @property {string | null} date
 * @property {Record<string, MeasureValues>} sections
 */

/** The overview, as last loaded. @type {Study} */
export let study;

/** @type {Map<string, Recording>} */
let recordingsByKey = new Map();

/** Send a GET request, or a POST request if there is a `body`. @param {string} path @param {object} [body] */
export async function sendRequest(path, body) {
  const response = await fetch(`api/${path}`, body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not respond. Start `tellapart review` again, and open the new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} path @param {object} [body] */
export async function fetchJson(path, body) {
  return (await sendRequest(path, body)).json();
}

/** @param {Study} overview */
export function setStudy(overview) {
  study = overview;
  recordingsByKey = new Map(study.recordings.map((recording) => [recording.key, recording]));
}

/** @param {string} key */
export function getRecording(key) {
  const recording = recordingsByKey.get(key);
  if (!recording) throw new Error("The study has no such recording.");
  return recording;
}

/** @param {SpeakerKey} key */
export function getSpeaker([recording, name]) {
  return /** @type {Speaker} */ (getRecording(recording).speakers.find(({ speaker }) => speaker === name));
}

/** @param {string[]} keys @returns {Promise<Record<string, SpeakerSpans>>} */
export function fetchSpans(keys) {
  return fetchJson(`spans?${new URLSearchParams(keys.map((key) => ["key", key]))}`);
}

/** @param {string} key @returns {Promise<RecordingDetail>} */
export function fetchRecordingDetail(key) {
  return fetchJson(`recordings/${encodeURIComponent(key)}`);
}

/** @param {number} personId @returns {Promise<{orderedBy: string, columns: MeasureColumn[], visits: Visit[]}>} */
export function fetchVisits(personId) {
  return fetchJson(`persons/${personId}/visits`);
}
