// Sends a page's buttons, so that the page can stay in place and say what happened.

import { CONTROLS, NO_ANSWER, SIGNED_OUT, fetchPage, main, refresh, write } from "./live.js";

const outcome = document.getElementById("outcome");
const ticks = () => [...main.querySelectorAll("[name=job][type=checkbox]")];

let isActing = false;

async function act(form, button) {
  isActing = true;
  write(outcome, "");
  const body = new URLSearchParams(new FormData(form, button));
  const answer = await fetchPage(form.action, { method: "POST", body }).catch(() => null);
  const result = answer?.page.getElementById("result");
  if (!answer?.isOurs || !answer.response.ok) {
    const why = answer?.response.redirected && !answer.isOurs ? `Nothing was changed. ${SIGNED_OUT}` : answer?.message;
    const label = (button.ariaLabel ?? button.textContent).replace("…", "");
    write(outcome, `${label}: ${why || `${NO_ANSWER} It may or may not have happened.`}`);
  } else if (result && "stays" in form.dataset) {
    write(outcome, result.textContent);
  } else if (answer.response.url !== location.href) {
    return location.assign(answer.response.url);
  }
  await refresh({ force: true });
  isActing = false;
}

function countTicks() {
  const [all, ticked] = [ticks(), ticks().filter((each) => each.checked)];
  const head = main.querySelector("[data-ticks-all]");
  if (!head) return;
  head.checked = ticked.length === all.length;
  head.indeterminate = ticked.length > 0 && !head.checked;
  write(main.querySelector("#ticked b"), `${ticked.length} ticked`);
}

main.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  if (!isActing) act(event.target, event.submitter);
});
main.addEventListener("click", (event) => {
  // A second click or tap would press the button that has just taken the place of the first.
  const control = event.target.closest(CONTROLS);
  const isRepeat = event.detail > 1 && control?.type !== "checkbox";
  if (control && (isRepeat || (event.detail && control.ariaDisabled))) event.preventDefault();
});
main.addEventListener("keydown", (event) => {
  // Enter on a checkbox would press the form's first button, and a held key would press the next.
  if (event.key === "Enter" && (event.repeat || event.target.type === "checkbox")) event.preventDefault();
});
main.addEventListener("change", (event) => {
  if (event.target.matches("[data-ticks-all]")) for (const each of ticks()) each.checked = event.target.checked;
  countTicks();
});
addEventListener("pageshow", () => {
  isActing = false;
  countTicks();
});
outcome.nextElementSibling.addEventListener("click", () => write(outcome, ""));
