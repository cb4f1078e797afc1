// The selection on the Browse page, which the forms of the bulk actions send as `ids`.

import { sendRequest } from "./api.js";
import { showError } from "./notice.js";

const selectedIds = new Set();
let lastCheckbox;

const listCheckboxes = () => [...document.querySelectorAll(".selectable > input")];

function renderSelection() {
  for (const checkbox of listCheckboxes()) checkbox.checked = selectedIds.has(checkbox.value);
  for (const counter of document.querySelectorAll(".selected-count")) counter.textContent = selectedIds.size.toLocaleString();
  document.body.classList.toggle("has-selection", selectedIds.size > 0);
}

function replaceSelection(ids) {
  selectedIds.clear();
  for (const id of ids) selectedIds.add(id);
  renderSelection();
}

/** Applies the state of `checkbox` to it and, with `extendsRange`, to all since the last one that was clicked. */
function toggleItems(checkbox, extendsRange) {
  const checkboxes = listCheckboxes();
  const anchor = extendsRange && checkboxes.includes(lastCheckbox) ? lastCheckbox : checkbox;
  const indices = [checkboxes.indexOf(anchor), checkboxes.indexOf(checkbox)];
  for (const { value } of checkboxes.slice(Math.min(...indices), Math.max(...indices) + 1)) {
    if (checkbox.checked) selectedIds.add(value);
    else selectedIds.delete(value);
  }
  lastCheckbox = checkbox;
  renderSelection();
}

/** Selects the items that match now, so that an action changes exactly the number that its dialog shows. */
async function selectAllMatches(url) {
  const response = await sendRequest(url);
  replaceSelection(await response.json());
}

document.addEventListener("click", ({ target, shiftKey }) => {
  if (target.matches(".selectable > input")) toggleItems(target, shiftKey);
  if (target.id === "select-page") replaceSelection(listCheckboxes().map(({ value }) => value));
  if (target.id === "select-all") selectAllMatches(target.dataset.url).catch(showError);
  if (target.id === "select-none") replaceSelection([]);
});

document.addEventListener("action:prepare", ({ detail: { body } }) => (body.ids = [...selectedIds]));
// A form is reset once its request has succeeded.
document.addEventListener("reset", ({ target }) => target.matches(".action") && replaceSelection([]));
document.addEventListener("htmx:after:swap", renderSelection);
