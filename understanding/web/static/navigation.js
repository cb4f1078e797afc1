// Keeps the history in Airflow's window, whose router then loads each address into the frame.
//
// The frame's own history entries would be dead after a reload, because Airflow then creates a new frame.

import { enqueueTask } from "./api.js";

const rootPath = document.body.dataset.root;
/** The path under which Airflow's window shows the frame's address. It is undefined outside the frame. */
const framePath = parent === window ? undefined : parent.location.pathname.match(/^.*?\/plugin\/[^/]+/)?.[0];

const getScrollKey = ({ pathname, search }) => `understanding scroll ${pathname}${search}`;

function pushAirflowRoute(path) {
  parent.history.pushState(null, "", path);
  parent.dispatchEvent(new PopStateEvent("popstate"));
}

/** Opens one of our pages once the pending writes are sent. With `restoresScroll`, it is scrolled as it was left. */
export async function navigateTo(address, { restoresScroll = false } = {}) {
  const url = new URL(address, location.href);
  await enqueueTask(() => {});
  if (!restoresScroll) sessionStorage.removeItem(getScrollKey(url));
  if (getScrollKey(url) === getScrollKey(location)) location.reload();
  else if (framePath) pushAirflowRoute(framePath + url.pathname + url.search + url.hash);
  else location.assign(url);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || opensElsewhere || event.defaultPrevented) return;
  if (link.getAttribute("href").startsWith("#")) {
    event.preventDefault();
    location.replace(link.href);
  } else if (link.matches("[data-airflow]") && framePath) {
    event.preventDefault();
    pushAirflowRoute(link.href);
  } else if (link.origin === location.origin && link.pathname.startsWith(`${rootPath}/`) && !link.matches("[download]")) {
    event.preventDefault();
    navigateTo(link.href, { restoresScroll: link.matches("[rel=up]") });
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.hasAttribute("action") || form.method !== "get") return;
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(form, event.submitter)].filter(([, value]) => value));
  navigateTo(`${form.getAttribute("action")}?${query}`);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
});

// After Back, a browser refills a form with what was typed just before leaving, which the page does not show.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form[action]")) form.reset();
});

addEventListener("pagehide", () => sessionStorage.setItem(getScrollKey(location), scrollY));
const savedScrollY = Number(sessionStorage.getItem(getScrollKey(location)));
if (savedScrollY) scrollTo(0, savedScrollY);
