// Shared by the views that ask one question after another: autoplay, and protection against unintended answers.

import { stopPlayback } from "./playback.js";

const ANSWER_LOCK_MS = 1000;

/** Once the user has listened, each further question plays automatically, until they stop one. */
let isAutoplayEnabled = false;

export class QuestionGuard {
  /** @type {string | undefined} */
  #questionId;
  #unlockTime = 0;

  /**
   * Call when `element` is rendered. If it replaces another question without `isNavigation`, its controls of class
   * `answer` are disabled for `ANSWER_LOCK_MS`: a key pressed that early was meant for the previous question.
   * @param {HTMLElement} element
   * @param {string} questionId
   * @param {boolean} isNavigation
   */
  presentQuestion(element, questionId, isNavigation) {
    const playButton = /** @type {HTMLElement} */ (element.querySelector('[data-key=" "]'));
    const updateAutoplay = () => (isAutoplayEnabled = playButton.getAttribute("aria-pressed") !== "true");
    playButton.addEventListener("click", updateAutoplay, { capture: true });
    if (questionId !== this.#questionId) {
      this.#questionId = questionId;
      this.#unlockTime = isNavigation ? 0 : performance.now() + ANSWER_LOCK_MS;
      stopPlayback();
      if (isAutoplayEnabled) playButton.click();
    }
    const remainingMs = this.#unlockTime - performance.now();
    if (remainingMs > 0) setTimeout(disableAnswers(element), remainingMs);
  }
}

/** Disable the answers in `element`, and return a function that enables them again. @param {HTMLElement} element */
export function disableAnswers(element) {
  const buttons = [...element.querySelectorAll(".answer:enabled")];
  buttons.forEach((button) => button.setAttribute("disabled", ""));
  return () => buttons.forEach((button) => button.removeAttribute("disabled"));
}
