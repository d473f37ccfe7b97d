// Signs in, switches views, and keeps them fed.

import { showAgents } from "./agents.js";
import { addChanges, setRoots, showChangesTrouble } from "./changes.js";
import { byId } from "./dom.js";
import { refreshResources, touchResources } from "./resources.js";
import { causeOf, pages, redeem, Refusal, request, signIn } from "./server.js";
import { showStatus } from "./status.js";

const VIEWS = ["changes", "resources", "agents", "status"];
const LABELS = { live: "Live", refused: "Refused", disconnected: "Disconnected" };
const INTERVAL_MS = 1000;

let view = "changes";
/** @type {keyof typeof LABELS | undefined} */
let state;
let ticketTrouble = "";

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
  showView();
}

function showView() {
  view = VIEWS.find((known) => location.hash === `#${known}`) ?? "changes";
  for (const known of VIEWS) byId(`${known}-view`, HTMLElement).hidden = known !== view || state === "refused";
  for (const link of document.links) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
}

async function refresh() {
  try {
    /** @type {import("./server.js").Status} */
    const status = await (await request("status")).json();
    setState("live");
    ticketTrouble = "";
    setRoots(status.roots);
    if (view === "agents") showAgents(status);
    if (view === "status") showStatus(status);
    if (view === "resources") refreshResources();
  } catch (error) {
    const isRefused = error instanceof Refusal && [401, 403].includes(error.status);
    const cause = isRefused && error.status === 401 ? "the token is missing, wrong or expired" : causeOf(error);
    const sentence = `The server refuses this page: ${ticketTrouble || cause}.`;
    const refusal = byId("refusal", HTMLElement);
    if (refusal.textContent !== sentence) refusal.textContent = sentence;
    setState(isRefused ? "refused" : "disconnected");
  }
}

async function navigate() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", "#changes");
    await redeem(ticket).catch((error) => (ticketTrouble = causeOf(error)));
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

async function keepListening() {
  for (let cursor = ""; ; await rest()) {
    try {
      for await (const page of pages(cursor)) {
        cursor = page.cursor;
        addChanges(page);
        touchResources(page.resources);
      }
    } catch (error) {
      showChangesTrouble(causeOf(error));
    }
  }
}

byId("refused", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token", HTMLInputElement);
  signIn(token.value.replace(/[^ -~]/g, "").trim());
  [token.value, ticketTrouble] = ["", ""];
  refresh();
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
addEventListener("hashchange", navigate);

await navigate();
keepRefreshing();
keepListening();
