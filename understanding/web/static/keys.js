// A key presses the first visible control that has it as `aria-keyshortcuts`, or focuses it if it is a text box.

/** The `keyCode` of a key that an input method handles. Safari reports the Enter that ends a composition only so. */
const INPUT_METHOD_KEY_CODE = 229;

function findControl(key) {
  const controls = document.querySelectorAll(`[aria-keyshortcuts="${CSS.escape(key)}" i]:not(:disabled)`);
  return [...controls].find((control) => control.checkVisibility());
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isComposing = event.isComposing || event.keyCode === INPUT_METHOD_KEY_CODE;
  if (isComposing || event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
  if (target.matches("input:not([type=checkbox]), select, textarea")) {
    if (key === "Escape") target.blur();
    return;
  }
  // A key that is held down must not answer for items that nobody has seen.
  if (event.repeat || (key === "Enter" && target.matches("a, button, summary"))) return;
  const control = findControl(key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

// Otherwise Airflow's window gets the keys until the frame is clicked.
window.focus();
