// The script of every page.

import "./actions.js";
import "./keys.js";
import "./navigation.js";

const LANGUAGE_COOKIE_AGE_S = 365 * 24 * 3600;

document.addEventListener("click", ({ target }) => {
  const { language, dialog } = target.closest("button")?.dataset ?? {};
  if (dialog) document.getElementById(dialog).showModal();
  if (language) {
    const attributes = `path=${document.body.dataset.root}; max-age=${LANGUAGE_COOKIE_AGE_S}; samesite=lax`;
    document.cookie = `understanding_language=${language}; ${attributes}`;
    location.reload();
  }
  if (target.matches(".covers img, .strip img")) {
    const lightbox = document.getElementById("lightbox");
    lightbox.firstElementChild.src = target.src;
    lightbox.showModal();
  }
  if (target.matches("[data-close]")) target.closest("dialog").close();
});

// On a phone, the navigation scrolls sideways.
const currentLink = document.querySelector(".top [aria-current]");
currentLink?.parentElement.scrollTo(currentLink.offsetLeft - innerWidth / 2, 0);
