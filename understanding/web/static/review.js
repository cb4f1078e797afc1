// The Review page. It holds the cards of the editor's claimed items, and shows the first.
//
// An answer shows the next card at once, and is sent in the background.

import { callApi, enqueueTask, getUndoRequest, sendRequest } from "./api.js";
import { hideNotice, showError } from "./notice.js";

const MIN_CARD_COUNT = 5;
const CLAIM_RENEWAL_INTERVAL_MS = 60_000;
/** After these, the card is outdated: another editor has answered, or the item was edited or taken down. */
const OUTDATED_STATUSES = [404, 409];

const queue = document.getElementById("queue");
const undoButton = document.getElementById("undo-answer");
/** The answers that can be undone, oldest first. */
const answers = [];
const unsentAnswers = new Set();
let isSyncQueued = false;

const listCards = () => [...queue.children];

function addToCount(id, difference) {
  const counter = document.getElementById(id);
  // A count that was capped has no `data-count`.
  if (!counter.dataset.count) return;
  counter.dataset.count = Number(counter.dataset.count) + difference;
  counter.textContent = Number(counter.dataset.count).toLocaleString("en");
}

function countAnswer(answer, sign) {
  addToCount("left-count", -sign);
  if (answer.body) addToCount("done-count", sign);
  undoButton.disabled = !answers.length;
  document.getElementById("last-answer").textContent = answers.at(-1)?.summary ?? "";
}

/** Hides the answer's card, and makes it the next to be undone. */
function applyAnswer(answer) {
  answer.card.remove();
  answers.push(answer);
  countAnswer(answer, 1);
  scrollTo(0, 0);
}

function revertAnswer(answer) {
  if (!answers.includes(answer)) return;
  answers.splice(answers.indexOf(answer), 1);
  countAnswer(answer, -1);
}

/** Renews the claims, and takes the new cards and counts from the server. The card that is shown always stays. */
async function syncCards() {
  isSyncQueued = false;
  const response = await sendRequest(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const claimedCards = [...page.getElementById("queue").children];
  for (const card of listCards().slice(1)) {
    if (!page.getElementById(card.id)) card.remove();
  }
  const knownIds = new Set([...listCards(), ...[...unsentAnswers].map(({ card }) => card)].map(({ id }) => id));
  queue.append(...claimedCards.filter(({ id }) => !knownIds.has(id)));
  if (unsentAnswers.size) return;
  for (const id of ["counts", "queue-empty"]) document.getElementById(id).replaceWith(page.getElementById(id));
}

function requestSync() {
  if (isSyncQueued) return;
  isSyncQueued = true;
  queue.ariaBusy = "true";
  enqueueTask(syncCards)
    .catch(showError)
    .finally(() => (queue.ariaBusy = String(isSyncQueued)));
}

async function sendAnswer(answer) {
  const target = JSON.parse(answer.card.dataset.target);
  if (answer.body) {
    answer.undoRequest = getUndoRequest("/corrections", await callApi("POST", "/corrections", { ...target, ...answer.body }));
  } else {
    const id = encodeURIComponent(target.id);
    await callApi("PUT", `/review/skips/${id}`);
    answer.undoRequest = ["DELETE", `/review/skips?id=${id}`];
  }
}

/** Sends `answer`, whose `body` is null for a skip. The card of a typed class stays until the server accepts it. */
async function submitAnswer(answer, isTyped) {
  const { card } = answer;
  if (card.ariaBusy) return;
  hideNotice();
  unsentAnswers.add(answer);
  if (isTyped) card.ariaBusy = "true";
  else applyAnswer(answer);
  const request = enqueueTask(() => sendAnswer(answer).finally(() => unsentAnswers.delete(answer)));
  if (listCards().length < MIN_CARD_COUNT) requestSync();
  try {
    await request;
    if (isTyped) applyAnswer(answer);
  } catch (error) {
    revertAnswer(answer);
    if (OUTDATED_STATUSES.includes(error.status)) {
      card.remove();
      requestSync();
    } else if (!card.isConnected) {
      // It goes second, because the next key is meant for the card that is shown.
      queue.insertBefore(card, listCards()[1] ?? null);
    }
    error.message = `${card.dataset.title}: ${error.message}`;
    showError(error);
  } finally {
    card.ariaBusy = null;
  }
}

async function undoAnswer() {
  const answer = answers.at(-1);
  hideNotice();
  revertAnswer(answer);
  document.getElementById(answer.card.id)?.remove();
  answer.card.querySelector("form").reset();
  queue.prepend(answer.card);
  undoButton.blur();
  try {
    await enqueueTask(() => answer.undoRequest && callApi(...answer.undoRequest));
  } catch (error) {
    applyAnswer(answer);
    showError(error);
  }
}

queue.addEventListener("submit", (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  const card = form.closest("article");
  const typedClass = submitter.matches(".confirm") && form.elements.category?.value.trim();
  if (!typedClass && !submitter.value) return form.elements.category.focus();
  const body = typedClass ? { category: typedClass } : JSON.parse(submitter.value);
  const summary = `${typedClass || submitter.dataset.summary} · ${card.dataset.title}`;
  submitAnswer({ card, body, summary }, Boolean(typedClass));
});

undoButton.addEventListener("click", undoAnswer);

document.addEventListener("click", ({ target }) => {
  if (target.id !== "show-skipped") return;
  enqueueTask(() => callApi("DELETE", "/review/skips")).then(requestSync, showError);
});

const renewClaims = () => document.hidden || requestSync();
setInterval(renewClaims, CLAIM_RENEWAL_INTERVAL_MS);
document.addEventListener("visibilitychange", renewClaims);
