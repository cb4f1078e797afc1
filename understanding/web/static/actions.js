// Sends the forms of `render_api_form` to the API, and updates the page in place.

import { callApi, enqueueTask, getUndoRequest } from "./api.js";
import { navigateTo } from "./navigation.js";
import { hideNotice, messages, showError, showSuccess } from "./notice.js";

const CONFLICT = 409;
/** Holds the message and the undo request of a form with `data-then`, for the page that it leads to. */
const NEXT_NOTICE_KEY = "understanding notice";

const pendingForms = new WeakSet();

/** Loads the page again and morphs it, which keeps the player, the focus, the scroll position and typed text. */
function refreshPage() {
  const main = document.querySelector("main");
  return htmx.ajax("GET", location.pathname + location.search, { target: main, select: "main", swap: "outerMorph" });
}

/** Sets a field of `body`. `a.b` names a nested field, and `a[]` appends to a list. */
function setField(body, name, value) {
  const keys = name.replace(/\[\]$/, "").split(".");
  const lastKey = keys.pop();
  const target = keys.reduce((object, key) => (object[key] ??= {}), body);
  target[lastKey] = name.endsWith("[]") ? [...(target[lastKey] ?? []), value] : value;
}

/** Returns the form's body with its fields. A page's script can change it in an `action:prepare` listener. */
function buildRequestBody(form, submitter) {
  let body = JSON.parse(form.dataset.body);
  for (const [name, value] of new FormData(form, submitter)) setField((body ??= {}), name, value);
  form.dispatchEvent(new CustomEvent("action:prepare", { bubbles: true, detail: { body } }));
  return body;
}

function showResult(message, undoRequest) {
  async function undo() {
    await callApi(...undoRequest);
    await refreshPage();
    showSuccess(messages.undone);
  }
  function startUndo() {
    hideNotice();
    enqueueTask(undo).catch(showError);
  }
  showSuccess(message, undoRequest && startUndo);
}

async function sendForm(form, body) {
  const { method, path, undo, then: nextUrl, message: template = messages.saved } = form.dataset;
  const result = await callApi(method, path, body).catch(async (error) => {
    if (error.status === CONFLICT) await refreshPage();
    throw error;
  });
  const undoRequest = undo ? JSON.parse(undo) : getUndoRequest(path, result);
  const message = template.replace("{count}", () => result.item_count.toLocaleString());
  form.reset();
  if (nextUrl) {
    sessionStorage.setItem(NEXT_NOTICE_KEY, JSON.stringify([message, undoRequest]));
    navigateTo(nextUrl, { restoresScroll: true });
    return;
  }
  form.closest("dialog")?.close();
  await refreshPage();
  showResult(message, undoRequest);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches(".action")) return;
  event.preventDefault();
  if (pendingForms.has(form)) return;
  pendingForms.add(form);
  form.ariaBusy = "true";
  hideNotice();
  try {
    const body = buildRequestBody(form, event.submitter);
    await enqueueTask(() => sendForm(form, body));
  } catch (error) {
    showError(error);
  } finally {
    pendingForms.delete(form);
    form.ariaBusy = null;
  }
});

const nextNotice = sessionStorage.getItem(NEXT_NOTICE_KEY);
sessionStorage.removeItem(NEXT_NOTICE_KEY);
if (nextNotice) showResult(...JSON.parse(nextNotice));
