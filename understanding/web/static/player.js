// The item page's video: seeking from the timeline, and making a cover of the frame that is shown.

/** Stored times are rounded to milliseconds, and a player shows the frame before a time that was rounded down. */
const SEEK_MARGIN_S = 0.003;

const video = document.getElementById("video");
const frameButton = document.querySelector("#framing button");
/** The player's time of the first frame, which is not 0 in a clip cut from a stream. Stored times count from it. */
let startTimeS = 0;
let shownFrameTimeS = 0;

/** Reads the first frame in a second player, because this one decodes none while it shows its poster. */
function probeStartTime() {
  const probe = Object.assign(document.createElement("video"), { preload: "metadata", src: video.src });
  probe.requestVideoFrameCallback((_, frame) => {
    startTimeS = frame.mediaTime;
    probe.removeAttribute("src");
    probe.load();
  });
}

function trackFrames(_, frame) {
  shownFrameTimeS = frame.mediaTime;
  video.requestVideoFrameCallback(trackFrames);
}

function updatePlaybackNotice() {
  document.getElementById("unplayable").hidden = !video.error;
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-seek]")) return;
  video.currentTime = startTimeS + Number(target.dataset.seek) + SEEK_MARGIN_S;
  video.scrollIntoView({ block: "nearest" });
});

video.addEventListener("timeupdate", () => {
  document.body.style.setProperty("--played", `${(100 * (video.currentTime - startTimeS)) / video.dataset.duration}%`);
});
video.addEventListener("error", updatePlaybackNotice);
updatePlaybackNotice();
probeStartTime();

if (frameButton) {
  video.requestVideoFrameCallback(trackFrames);
  // Until then, the player shows the poster and not a frame.
  for (const type of ["playing", "seeked"]) video.addEventListener(type, () => (frameButton.disabled = false));
  frameButton.form.addEventListener("action:prepare", ({ detail: { body } }) => {
    video.pause();
    body.cover_at_s = Math.max(0, shownFrameTimeS - startTimeS);
  });
}
