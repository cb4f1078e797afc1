// Turns the selected text, or a clicked entity, into the span that the item page's entity form corrects.

const form = document.getElementById("marking");
let selectedSpan = null;

function showSpan(span, type) {
  selectedSpan = span;
  form.querySelector("b").textContent = span?.text ?? "";
  form.querySelector("fieldset").disabled = !span;
  if (type) form.elements.type.value = type;
}

function selectRange(range, type) {
  const node = range.commonAncestorContainer;
  const field = (node.closest ? node : node.parentElement)?.closest("[data-field]");
  const text = range.toString();
  if (!field || !text.trim()) return;
  const precedingRange = range.cloneRange();
  precedingRange.collapse(true);
  precedingRange.setStart(field, 0);
  // The API's offsets count code points, and JavaScript's string lengths count UTF-16 code units.
  const start = [...precedingRange.toString()].length + text.length - text.trimStart().length;
  showSpan({ field: field.dataset.field, start, text: text.trim() }, type);
}

document.addEventListener("selectionchange", () => {
  if (getSelection().rangeCount) selectRange(getSelection().getRangeAt(0));
});

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-field] mark") || !getSelection().isCollapsed) return;
  const range = new Range();
  range.selectNodeContents(target);
  selectRange(range, target.dataset.type);
});

form.addEventListener("action:prepare", ({ detail: { body } }) => {
  const span = body.only_here ? selectedSpan : { text: selectedSpan.text };
  body.entities = [{ ...span, type: body.type }];
  delete body.type;
  delete body.only_here;
});

form.addEventListener("reset", () => {
  getSelection().removeAllRanges();
  showSpan(null);
});
