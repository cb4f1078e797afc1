// The sliders with which an editor moves and resizes a crop of the item's cover.

/** Returns the width and height of the largest crop of the form's aspect ratio. */
function getMaxSize(form, image) {
  const [ratioWidth, ratioHeight] = form.closest("details").dataset.ratio.split(":");
  const width = Math.min(image.naturalWidth, (image.naturalHeight * ratioWidth) / ratioHeight);
  return [width, (width * ratioHeight) / ratioWidth];
}

function getParts(form) {
  const [size, horizontal, vertical] = form.querySelectorAll("[type=range]");
  return { size, horizontal, vertical, image: document.querySelector("#covers .chosen img") };
}

function getPreview(form) {
  return form.closest("details").querySelector("svg");
}

/** Sets the sliders to the crop that the preview shows. */
async function setSliders(form) {
  const { size, horizontal, vertical, image } = getParts(form);
  await image.decode();
  const { x, y, width, height } = getPreview(form).viewBox.baseVal;
  size.value = (100 * width) / getMaxSize(form, image)[0];
  horizontal.value = (100 * x) / (image.naturalWidth - width || 1);
  vertical.value = (100 * y) / (image.naturalHeight - height || 1);
}

function updatePreview(form) {
  const { size, horizontal, vertical, image } = getParts(form);
  const [width, height] = getMaxSize(form, image).map((side) => Math.round((side * size.value) / 100));
  const left = Math.round(((image.naturalWidth - width) * horizontal.value) / 100);
  const top = Math.round(((image.naturalHeight - height) * vertical.value) / 100);
  getPreview(form).setAttribute("viewBox", [left, top, width, height].join(" "));
}

// `toggle` does not bubble, so it is captured.
document.addEventListener("toggle", ({ target }) => target.matches(".crops [open]") && setSliders(target.querySelector("form")), true);
document.addEventListener("input", ({ target }) => target.matches(".crops input") && updatePreview(target.form));
document.addEventListener("action:prepare", ({ target: form, detail: { body } }) => {
  const details = form.closest(".crops details");
  if (!details) return;
  const { x, y, width, height } = getPreview(form).viewBox.baseVal;
  body.crops = { [details.dataset.ratio]: [x, y, width, height] };
  details.open = false;
});
