// Signs in, switches views, and keeps them fed.

import { showAgents } from "./agents.js";
import { addChanges, setRoots, showChangesTrouble } from "./changes.js";
import { command, isOfProject, notePlace } from "./commands.js";
import { byId } from "./dom.js";
import { showHistory } from "./history.js";
import { showResources, touchResources } from "./resources.js";
import { causeOf, pages, redeem, Refusal, request, signIn } from "./server.js";
import { showStatus } from "./status.js";

const VIEWS = ["changes", "resources", "agents", "status", "history"];
const LABELS = { live: "Live", refused: "Refused", disconnected: "Disconnected" };
const INTERVAL_MS = 1000;

let view = "changes";
/** @type {keyof typeof LABELS | undefined} */
let state;
/** Why the link or the token that was last tried did not work. */
let signInTrouble = "";
let stream = new AbortController();

const rest = () => new Promise((resume) => setTimeout(resume, INTERVAL_MS));

/** @param {keyof typeof LABELS} now */
function setState(now) {
  if (now === state) return;
  state = now;
  const connection = byId("connection", HTMLElement);
  connection.dataset.state = now;
  connection.textContent = LABELS[now];
  byId("disconnected", HTMLElement).hidden = now !== "disconnected";
  byId("refused", HTMLElement).hidden = now !== "refused";
  for (const advice of document.querySelectorAll("code.ui")) advice.textContent = command("ui");
  // A project's server comes back on another port, with another token.
  byId("may-return", HTMLElement).hidden = isOfProject();
  showView();
}

function showView() {
  view = VIEWS.find((known) => location.hash === `#${known}`) ?? "changes";
  for (const known of VIEWS) byId(`${known}-view`, HTMLElement).hidden = known !== view || state === "refused";
  for (const link of byId("views", HTMLElement).querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  }
}

async function refresh() {
  try {
    /** @type {import("./server.js").Status} */
    const status = await (await request("status")).json();
    notePlace(status);
    setState("live");
    signInTrouble = "";
    setRoots(status.roots);
    if (view === "agents") showAgents(status);
    if (view === "status") showStatus(status);
    if (view === "resources") showResources(status);
    if (view === "history") await showHistory(status);
  } catch (error) {
    const isRefused = error instanceof Refusal && [401, 403].includes(error.status);
    const cause = isRefused && error.status === 401 ? "the token is missing, wrong or expired" : causeOf(error);
    const sentence = `The server refuses this page: ${signInTrouble || cause}.`;
    const refusal = byId("refusal", HTMLElement);
    if (refusal.textContent !== sentence) refusal.textContent = sentence;
    setState(isRefused ? "refused" : "disconnected");
    for (const line of document.querySelectorAll("section p.muted")) {
      if (line.textContent === "Loading…") line.textContent = `${LABELS[isRefused ? "refused" : "disconnected"]}.`;
    }
  }
}

async function navigate() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", "#changes");
    await redeem(ticket).catch((error) => (signInTrouble = causeOf(error)));
  }
  showView();
  await refresh();
}

async function keepRefreshing() {
  for (;;) {
    await rest();
    if (!document.hidden) await refresh();
  }
}

/** A browser allows six connections to a server for all its tabs, so a hidden one gives up its stream. */
async function keepListening() {
  for (let cursor = ""; ; await rest()) {
    if (document.hidden) continue;
    stream = new AbortController();
    try {
      for await (const page of pages(cursor, stream.signal)) {
        cursor = page.cursor;
        addChanges(page);
        touchResources(page.resources);
      }
    } catch (error) {
      if (!stream.signal.aborted) showChangesTrouble(causeOf(error));
    }
  }
}

document.addEventListener("visibilitychange", () => (document.hidden ? stream.abort() : refresh()));
byId("refused", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token", HTMLInputElement);
  signIn(token.value.replace(/[^ -~]/g, "").trim());
  token.value = "";
  signInTrouble = "";
  request("status")
    .catch((error) => {
      if (error instanceof Refusal && error.status === 401) signInTrouble = "that token is wrong, or has expired";
    })
    .then(refresh);
});
addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  const wanted = VIEWS[Number(key) - 1];
  if (wanted && !(target instanceof HTMLInputElement || ctrlKey || metaKey || altKey)) location.hash = wanted;
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  byId(`${view}-view`, HTMLElement).querySelector("input")?.focus();
});
addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape" || !(target instanceof HTMLInputElement)) return;
  target.value = "";
  target.dispatchEvent(new Event("input"));
  target.blur();
});
addEventListener("hashchange", navigate);

await navigate();
keepRefreshing();
keepListening();
