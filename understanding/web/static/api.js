// Requests to the server. Every error has a translated message, and the HTTP `status` if there was a response.

import { messages } from "./notice.js";

const UNAUTHORIZED = 401;

let lastTask = Promise.resolve();

/** Runs `task` after the earlier tasks, so that writes reach the server in the order in which they were made. */
export function enqueueTask(task) {
  const result = lastTask.then(task);
  lastTask = result.catch(() => {});
  return result;
}

/** Sends a request to `url`, and returns its response if it succeeded. */
export async function sendRequest(url, options) {
  const response = await fetch(url, { ...options, redirect: "manual" }).catch(() => {
    throw new Error(messages.offline);
  });
  if (response.ok) return response;
  // A page with no login is redirected to Airflow's form.
  const status = response.type === "opaqueredirect" ? UNAUTHORIZED : response.status;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(describeFailure(status, detail)), { status });
}

/** Sends a request to the API, and returns its JSON. */
export async function callApi(method, path, body = null) {
  const response = await sendRequest(`${document.body.dataset.root}/api${path}`, {
    method,
    headers: { "Content-Type": "application/json", "X-Understanding": "1" },
    body: body === null ? null : JSON.stringify(body),
  });
  return response.status === 204 ? null : response.json();
}

/** Returns the [method, path, body] of the request that reverts the one to `path`, if `result` identifies it. */
export function getUndoRequest(path, result) {
  if (path === "/corrections") return ["DELETE", `/actions/corrections/${result[0].action_id}`];
  if (path === "/tag-rules") return ["DELETE", `${path}/${result.rule.id}`];
  if (/^\/actions\/\w+$/.test(path)) return ["DELETE", `${path}/${result.id}`];
}

function describeFailure(status, detail) {
  if (status === UNAUTHORIZED) return messages.loggedOut;
  if (Array.isArray(detail)) return `${messages.invalid} ${detail[0].msg}`;
  return status === 500 || !detail ? messages.failed : detail;
}
