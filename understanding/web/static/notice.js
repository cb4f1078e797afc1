// The message at the bottom of the page, with its Undo button.

const SUCCESS_DURATION_MS = 8000;

const notice = document.getElementById("notice");
const undoButton = document.getElementById("undo");
const loginLink = document.getElementById("log-in");
let hideTimer;

/** The translated strings of the scripts, from base.html. */
export const messages = notice.dataset;

/** Shows `text` briefly. With `undo`, a button calls it. */
export function showSuccess(text, undo) {
  showNotice(text, { undo });
  if (!undo) hideTimer = setTimeout(hideNotice, SUCCESS_DURATION_MS);
}

/** Shows `error` until it is closed or replaced. */
export function showError(error) {
  showNotice(error.message, { isError: true, needsLogin: error.status === 401 });
}

export function hideNotice() {
  notice.hidden = true;
  document.body.append(notice);
}

function showNotice(text, { undo, isError = false, needsLogin = false }) {
  clearTimeout(hideTimer);
  notice.querySelector("span").textContent = text;
  notice.classList.toggle("error", isError);
  undoButton.hidden = !undo;
  undoButton.onclick = undo;
  loginLink.hidden = !needsLogin;
  // Everything outside a modal dialog is inert and dimmed.
  (document.querySelector("dialog:modal") ?? document.body).append(notice);
  notice.hidden = false;
}

document.getElementById("dismiss").addEventListener("click", hideNotice);
document.addEventListener("close", ({ target }) => target.contains(notice) && hideNotice(), { capture: true });
// Airflow sends a window with no login to its form, and then back to the same address.
loginLink.addEventListener("click", (event) => {
  event.preventDefault();
  parent.location.reload();
});
