// The forms that change something. Each calls the API, and names its function here in `data-sends`.
"use strict";

const typedIn = (form) => Object.fromEntries(new FormData(form));

function reload() {
  document.body.ariaBusy = "true";
  location.reload();
}

function tell(form, ...words) {
  const banner = one("[role=alert]", form);
  banner.replaceChildren(...words);
  banner.hidden = false;
}

const linkTo = (href, textContent) => Object.assign(document.createElement("a"), { href, textContent });

// Sends a form's request, with its key if it asks for one. Returns the answer, or shows the refusal in the form.
async function send(form, method, body) {
  const key = typedIn(form).admin_key?.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const reply = await fetch(form.action, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  const answer = await reply?.json().catch(() => null);

  if (reply?.headers.has("Idempotent-Replayed")) {
    const link = linkTo(`${location.pathname}/${answer.id}`, answer.id);
    tell(form, link, " was made earlier with this plan, so nothing new was made. For a new one, choose another name.");
  } else if (reply?.ok) {
    return answer ?? {};
  } else if (reply?.status === 401 && !key) {
    reload();
  } else if (key && [401, 403].includes(reply?.status)) {
    tell(form, `That is not the ${one("[name=admin_key]", form).labels[0].textContent.toLowerCase()}.`);
  } else if (answer?.error?.code === "count_changed") {
    tell(form, answer.error.message, " ", linkTo(location.pathname + location.search, "Show the new preview"));
  } else {
    tell(form, answer?.error?.message ?? "Onemore did not answer. It is safe to try again.");
  }
}

// A campaign or a trigger. The service wrote the plan into the form beside its preview, so what is sent is what was
// previewed, whatever the filters say by now.
async function start(form) {
  if (unappliedForm()) return;
  const { id, destination } = typedIn(form);
  const made = await send(form, "POST", { ...JSON.parse(form.dataset.plan), id, destination });
  if (made) load(`${location.pathname}/${made.id}`);
}

async function setPaused(form, paused) {
  if (await send(form, "PATCH", { paused })) reload();
}

async function testDestination(form) {
  const banner = one("[role=alert]", form);
  banner.hidden = true;
  const tried = await send(form, "POST");
  banner.className = `banner ${tried?.delivered ? "calm" : "bad"}`;
  if (tried) tell(form, tried.error ?? `Delivered in ${Math.max(Math.round(tried.seconds * 1000), 1)} ms.`);
}

async function postAndReload(form) {
  if (await send(form, "POST")) reload();
}

async function takeSnapshot(form) {
  const typed = typedIn(form);
  const asked = await send(form, "POST", { since: typed.since || null, days: Number(typed.days) || null, segment: typed.segment || null });
  if (asked) load(`${location.pathname}?snapshot=${asked.id}`);
}

async function remove(form) {
  if (await send(form, "DELETE")) load(form.dataset.then);
}

const SENDERS = {
  start,
  pause: (form) => setPaused(form, true),
  resume: (form) => setPaused(form, false),
  test: testDestination,
  enable: postAndReload,
  release: postAndReload,
  snapshot: takeSnapshot,
  delete: remove,
};

// A form is sent once, and not again while its answer or the page that follows is on its way.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.sends) return;
  event.preventDefault();
  if ("sending" in form.dataset || (isLoading() && "sent" in form.dataset)) return;
  form.dataset.sending = form.dataset.sent = "";
  await SENDERS[form.dataset.sends](form);
  delete form.dataset.sending;
});

// The second click of a double click may land on the page that the first one brought, and on another button.
document.addEventListener("click", (event) => event.detail > 1 && event.target.matches("[data-sends] button") && event.preventDefault());

document.addEventListener("click", async ({ target }) => {
  if (target.id !== "sign-out") return;
  const reply = await fetch("/logout", { method: "POST", signal: AbortSignal.timeout(10_000) }).catch(() => null);
  if (reply?.ok || reply?.status === 401) return location.reload();
  one("#signed-in").hidden = false;
});
