// Keeps a page live by fetching it again, and says how old it is.

import { changes } from "./patch.js";

const PAUSE_MS = 2000;
const LATE_MS = 10000;
const TIMEOUT_MS = 30000;
const HURRIED_PAUSE_MS = 400;
const SETTLE_MS = 600;
export const CONTROLS = "[method=post] :is(button, [type=checkbox])";
export const NO_ANSWER = "The dashboard does not answer.";
export const SIGNED_OUT = "Your sign-in has run out: load the page again.";

export const main = document.getElementById("main");
const [toggle, age, stale] = ["live", "age", "stale"].map((id) => document.getElementById(id));

let readAt = Date.now(); // This is when the figures on the screen were read.
let askedAt = null; // This is when the request that is still unanswered was sent.
let fault = null; // This says why the last request failed.
let held = null; // This says why the last answer was not shown.
let isPressed = false;
let timer;

const isLive = () => sessionStorage.getItem("live") !== "off";

export async function fetchPage(address, options) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  const message = page.getElementById("fault")?.textContent ?? text.slice(0, 200);
  return { response, page, message, isOurs: page.getElementById("notices") !== null };
}

export async function refresh({ force = false } = {}) {
  clearTimeout(timer);
  if (force || (isLive() && !document.hidden)) {
    const asked = (askedAt = Date.now());
    const answer = await fetchPage(location.href, { redirect: "manual" }).catch(() => null);
    if (asked !== askedAt) return; // A later request has taken over.
    askedAt = null;
    const isPage = answer?.response.status < 500 && answer.isOurs;
    const isSignedOut = answer?.response.type === "opaqueredirect";
    fault = isPage ? null : isSignedOut ? SIGNED_OUT : answer?.message || NO_ANSWER;
    if (isPage && (force || isLive())) update(answer.page, asked, force);
  }
  showAge();
  refreshLater();
}

function refreshLater() {
  clearTimeout(timer);
  timer = setTimeout(refresh, main.querySelector("[data-hurry]") && !fault ? HURRIED_PAUSE_MS : PAUSE_MS);
}

function update(page, asked, force) {
  const needed = [...changes(main, page.getElementById("main"))];
  held = force ? null : reasonToHold(needed, page);
  if (held) return;
  const focused = document.activeElement;
  const region = focused.closest("[data-key], section, main");
  const places = buttonPlaces();
  for (const change of needed) change.apply();
  if (force || !matchMedia("(hover: hover)").matches) settle(places);
  if (!focused.isConnected) focusNear(region.isConnected ? region : main);
  document.title = page.title;
  readAt = asked;
  main.dispatchEvent(new Event("updated"));
}

function buttonPlaces() {
  const place = ({ x, y }) => `${Math.round(x)} ${Math.round(y)}`;
  const buttons = [...main.querySelectorAll(CONTROLS)];
  return new Map(buttons.map((each) => [each, place(each.getBoundingClientRect())]));
}

// A finger gives no warning of where it will land, so a button or box that is new or has moved
// takes no tap for a moment. The same goes for a second press after an action.
function settle(before) {
  for (const [button, place] of buttonPlaces()) {
    if (before.get(button) === place) continue;
    button.ariaDisabled = "true";
    setTimeout(() => (button.ariaDisabled = null), SETTLE_MS);
  }
}

// The focus goes to a region and never to another button, which a key meant for the old one would press.
function focusNear(region) {
  region.tabIndex = -1;
  region.focus({ preventScroll: true });
}

function reasonToHold(needed, page) {
  if (isPressed) return "while you press";
  if (main.querySelector("[name=job]:checked")) return "while jobs are ticked";
  const selection = getSelection();
  const isSelected = ({ node }) => node && selection.containsNode(node, true);
  if (!selection.isCollapsed && needed.some(isSelected)) return "for your selection";
  // In a busy list the focused job would otherwise leave the page before a key could reach its box.
  const row = main.querySelector(".jobs [data-key]:has(:focus-visible)");
  if (row && !page.querySelector(`.jobs [data-key="${row.dataset.key}"]`)) return "for your focus";
  // The pointer that confirmed an action rests on Stop, and a result brings no button to press.
  if (page.getElementById("result")) return null;
  const isOnButton = matchMedia("(hover: hover)").matches && main.querySelector(":is(a, button, [type=checkbox]):hover");
  return isOnButton && needed.some(({ shifts }) => shifts) ? "for your pointer" : null;
}

function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showAge() {
  const old = Date.now() - readAt;
  const isLate = askedAt !== null && Date.now() - askedAt > LATE_MS;
  const trouble = fault ?? (isLate ? "The store or the dashboard is slow to answer." : null);
  const hasFigures = !document.getElementById("fault");
  const isPaused = !isLive() || held;
  document.body.dataset.state = trouble ? "stale" : isPaused || old > LATE_MS || !hasFigures ? "paused" : "live";
  toggle.ariaPressed = String(isLive());
  write(toggle, isPaused ? "Paused" : trouble || !hasFigures ? "Retrying" : "Live");
  toggle.ariaLabel = toggle.textContent === "Live" ? null : `Live: ${toggle.textContent}`;
  write(age, hasFigures ? `${duration(old)} old` : "");
  write(document.getElementById("held"), held && isLive() && !trouble ? `Paused ${held}` : "");
  stale.hidden = !(trouble && hasFigures);
  write(stale.querySelector("b"), `This page is ${duration(old)} out of date.`);
  write(stale.querySelector("span"), trouble ?? "");
}

for (const name of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
  addEventListener(name, (event) => (isPressed = event.buttons === 1));
}
toggle.addEventListener("click", () => {
  sessionStorage.setItem("live", isLive() ? "off" : "on");
  showAge();
  refresh();
});
document.addEventListener("visibilitychange", () => refresh());
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), select, textarea")) {
    event.preventDefault();
    document.getElementById("find").focus();
  }
});

toggle.hidden = false;
showAge();
setInterval(showAge, 500);
refreshLater();
