// The service draws every page whole, from its address. Links and filters are ordinary page loads, so a page's fields,
// figures and downloads always describe the same thing. This script never writes to a field. It marks changes that are
// not applied yet, keeps the reader's place across a load, and redraws an untouched page every ten seconds.
// forms.js has the forms that change something.
"use strict";

const REFRESH_MILLISECONDS = 10_000;
const ARROW_KEY_PAUSE_MILLISECONDS = 600;
const SETTINGS = "[data-settings], [data-instant]";

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isLoading = () => document.body.ariaBusy === "true";

// Changes that are not applied yet

// Whether a field differs from how the service drew it.
function isEdited(field) {
  if (field.matches("select")) return field.selectedIndex !== Math.max([...field.options].findLastIndex((each) => each.defaultSelected), 0);
  if (field.matches("[type=checkbox], [type=radio]")) return field.checked !== field.defaultChecked;
  return field.matches("input, textarea") && field.value !== field.defaultValue;
}

const unappliedForm = () => all(SETTINGS).find((form) => [...form.elements].some((field) => field.name && isEdited(field)));

function markUnapplied() {
  const unapplied = Boolean(unappliedForm());
  document.body.classList.toggle("unapplied", unapplied);
  all("[data-needs-preview]").forEach((each) => (each.disabled = unapplied));
}

function load(address) {
  document.body.ariaBusy = "true";
  location.assign(address);
}

// Loads the page that a form describes. `follow` is the purpose of a link to follow on that page.
function apply(form, { button = null, follow = null } = {}) {
  if (!form.reportValidity()) return;
  const query = `${new URLSearchParams([...new FormData(form, button)].filter(([, value]) => value))}`;
  const address = new URL(form.getAttribute("action"), location);
  address.search = query;
  sessionStorage.leaving = JSON.stringify({ to: address.pathname + address.search, place: readPlace(), follow });
  if (address.pathname + address.search === location.pathname + location.search) address.hash = ""; // or nothing would load
  load(address);
}

document.addEventListener("submit", (event) => {
  if (!event.target.matches(SETTINGS)) return;
  event.preventDefault();
  apply(event.target, { button: event.submitter });
});

let [arrowKeyIsDown, pendingApply] = [false, null];
document.addEventListener("keydown", ({ key }) => (arrowKeyIsDown = key.startsWith("Arrow")));
document.addEventListener("keyup", () => (arrowKeyIsDown = false));

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-narrows]")) return narrow(target);
  if (target.closest(".picker")) summarise(target.closest(".picker"));
  if (isLoading() && target.form?.matches(SETTINGS)) {
    stop(); // The page that is on its way would arrive without this change.
    document.body.ariaBusy = "false";
  }
  markUnapplied();
});

// A toolbar has no Apply button. Someone who steps through its menu with the arrow keys gets time for the next step.
document.addEventListener("change", ({ target }) => {
  if (!target.form?.matches("[data-instant]") || !target.matches("select, [type=radio], [type=checkbox]")) return;
  clearTimeout(pendingApply);
  if (arrowKeyIsDown) pendingApply = setTimeout(apply, ARROW_KEY_PAUSE_MILLISECONDS, target.form);
  else apply(target.form);
});

// What a link is for, whatever the filters are. A page may have several called "Download CSV".
const purposeOf = (link) => [link.textContent, link.pathname, new URLSearchParams(link.search).get("table")].join();

// A link that acts on the figures must not act on old ones. The changes are applied first, and the link is followed as
// the new page has it. A link to another page of the old list means nothing in the new one, which opens at its top.
function holdBackLink(event) {
  const [link, form] = [event.target.closest("main a:is([download], [data-current], [data-paging])"), unappliedForm()];
  if (!link || !form || event.button > 1) return;
  event.preventDefault();
  apply(form, { follow: link.matches("[data-paging]") ? null : purposeOf(link) });
}
document.addEventListener("click", holdBackLink);
document.addEventListener("auxclick", holdBackLink);

// Lists of checkboxes

function summarise(picker) {
  const ticked = all(":checked", picker).map((box) => box.labels[0].textContent);
  const chosen = [...ticked, one(".other input", picker)?.value].filter(Boolean);
  const summary = one("summary", picker);
  summary.style.height = `${summary.offsetHeight}px`; // If it grew, the checkboxes would move under the pointer.
  summary.classList.add("one-line");
  summary.textContent = (chosen.length > 1 ? `${chosen.length} chosen: ` : "") + (chosen.join(", ") || picker.dataset.nothing);
}

function narrow(search) {
  const wanted = search.value.trim().toLowerCase();
  for (const box of all("[type=checkbox]", search.parentElement)) {
    box.labels[0].hidden = !box.labels[0].textContent.toLowerCase().includes(wanted);
  }
}

const closeOtherPickers = (target) => all(".picker[open]").forEach((picker) => (picker.open = picker.contains(target)));
document.addEventListener("click", ({ target }) => closeOtherPickers(target));
// While a checkbox's label is pressed, the browser moves the focus to <main>.
document.addEventListener("focusin", ({ target }) => target.matches("main") || closeOtherPickers(target));

document.addEventListener("keydown", ({ key, target }) => {
  const picker = target.closest(".picker[open]");
  if (key !== "Escape" || !picker) return;
  picker.open = false;
  one("summary", picker).focus();
});

// The browser can only point at an invalid field that shows.
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);

// The reader's place

const FOCUSABLE = "main :is(a, button, input, select, textarea, summary, [tabindex])";
const labelOf = (element) => element.getAttribute("name") ?? element.ariaLabel ?? element.closest("[id]")?.id + element.textContent;
const alike = (label) => all(FOCUSABLE).filter((each) => labelOf(each) === label);
const folds = () => all("main details:not(.picker)");

function readPlace() {
  const active = document.activeElement.closest(".picker")?.firstElementChild ?? document.activeElement;
  return {
    focus: active.matches(FOCUSABLE) ? [labelOf(active), alike(labelOf(active)).indexOf(active)] : null,
    open: folds().map((each) => each.open),
    lefts: all(".scroll, .matrix").map((each) => each.scrollLeft),
    top: scrollY,
  };
}

function restorePlace({ focus, open, lefts, top }) {
  if (open.length === folds().length) folds().forEach((each, at) => (each.open ||= open[at]));
  all(".scroll, .matrix").forEach((each, at) => (each.scrollLeft = lefts[at] ?? 0));
  if (focus) alike(focus[0])[focus[1]]?.focus({ preventScroll: true });
  scrollTo(scrollX, top);
}

// Pages with the same picker share its choice, such as a snapshot, for as long as the tab is open.
function carryChoices() {
  const name = one(".side [data-carries][aria-current=page]")?.dataset.carries;
  if (name) {
    const chosen = one("#problem, #mistakes") ? [] : [...new URLSearchParams(location.search)].filter(([each]) => each === name);
    sessionStorage[`carried-${name}`] = new URLSearchParams(chosen);
  }
  all(".side [data-carries]").forEach((link) => (link.search = sessionStorage[`carried-${link.dataset.carries}`] ?? ""));
}

function prepare() {
  carryChoices();
  // Behind a proxy, only the browser knows the service's address.
  all("[data-origin]").forEach((each) => (each.textContent = location.origin));
  markUnapplied();
  document.dispatchEvent(new Event("drawn"));
}

function arrive() {
  const left = JSON.parse(sessionStorage.leaving ?? "null");
  sessionStorage.removeItem("leaving");
  prepare();
  if (left?.to !== location.pathname + location.search || unappliedForm()) return;
  if (!location.hash) restorePlace(left.place);
  if (!one("#mistakes")) all("main a:is([download], [data-current])").find((link) => purposeOf(link) === left.follow)?.click();
}

// Going back may bring a page as it was left, with the fields that led away from it.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// Redrawing

let pointerIsDown = false;
document.addEventListener("pointerdown", () => (pointerIsDown = true));
for (const name of ["pointerup", "pointercancel", "pointerover"]) {
  document.addEventListener(name, ({ buttons }) => (pointerIsDown &&= buttons > 0));
}

// Nothing may change under someone who is filling in a form, reading its answer, selecting text or about to click.
function isInUse() {
  const openMenu = CSS.supports("selector(:open)") ? "select:open, input:open" : "select:focus";
  return (
    pointerIsDown ||
    !getSelection().isCollapsed ||
    all("main :is(input, select, textarea)").some(isEdited) ||
    Boolean(one(`${openMenu}, .picker[open], td a:hover, [data-sending], form [role=alert]:not([hidden])`))
  );
}

function notLive(word) {
  const pulse = one(".pulse.live");
  if (pulse) Object.assign(pulse, { className: "pulse", textContent: word });
}

let refreshing = false;
async function refresh() {
  if (document.hidden || refreshing || isLoading() || one("[data-still]")) return;
  if (isInUse()) return notLive("Paused");

  refreshing = true;
  const reply = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(20_000) }).catch(() => null);
  const text = await reply?.text().catch(() => null);
  refreshing = false;
  if (isLoading() || isInUse()) return;
  if (reply?.status === 401) return location.reload();

  const page = new DOMParser().parseFromString(text ?? "", "text/html");
  const answered = Boolean(one(".side", page)) && (reply.status < 500 || Boolean(one("#problem")));
  one("#offline").hidden = answered;
  if (!answered) return notLive("Offline");

  const place = readPlace();
  document.title = page.title;
  for (const part of [".side footer", "main"]) {
    if (!one(part).isEqualNode(one(part, page))) one(part).replaceWith(one(part, page));
  }
  prepare();
  restorePlace(place);
}
setInterval(refresh, REFRESH_MILLISECONDS);
document.addEventListener("visibilitychange", refresh);

arrive();
