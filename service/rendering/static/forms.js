// The forms that change something. Each calls the API, and names its function here in `data-sends`.
"use strict";

// The fields of the `audience` macro, as the API's filters.
function filtersOf(form) {
  const typed = new FormData(form);
  const numbers = ["min_sessions", "max_sessions", "min_value", "min_lifetime_value"].filter((name) => typed.get(name));
  const [least, most] = [typed.get("min_percent") ?? 0, typed.get("max_percent") ?? 100];
  return {
    state: typed.get("state") || "active",
    horizon: typed.get("horizon") || null,
    min_risk: least > 0 ? least / 100 : null,
    max_risk: most < 100 ? most / 100 : null,
    ...Object.fromEntries(numbers.map((name) => [name, Number(typed.get(name))])),
    ...Object.fromEntries(["segment", "activated", "not_activated"].map((name) => [name, typed.getAll(name).filter(Boolean)])),
  };
}

// Sends a form's request, with its admin key if it asks for one. Gives the answer, or shows the refusal in the form.
async function send(form, method, body) {
  const [button, refusal, key] = [one("button", form), one("[role=alert]", form), new FormData(form).get("admin_key")];
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key.trim()}` }) };
  button.disabled = true;
  const reply = await fetch(form.action, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  button.disabled = false;
  if (reply?.status === 401 && !key) return location.reload();
  if (reply?.headers.has("Idempotent-Replayed")) {
    const link = Object.assign(document.createElement("a"), { href: `${location.pathname}/${answer.id}`, textContent: answer.id });
    refusal.replaceChildren(link, " was made earlier with this plan, so nothing new was made. For a new one, choose another name.");
  } else if (reply?.ok) {
    return answer ?? {};
  } else {
    const wrongKey = key && [401, 403].includes(reply?.status);
    const wanted = one("[name=admin_key]", form)?.labels[0].textContent.toLowerCase();
    refusal.textContent = wrongKey ? `That is not the ${wanted}.` : answer?.error?.message ?? "Onemore did not answer. It is safe to try again.";
  }
  refusal.hidden = false;
}

async function makeCampaign(form) {
  const typed = Object.fromEntries(new FormData(form));
  const made = await send(form, "POST", {
    id: typed.id,
    holdout: typed.holdout_percent / 100,
    window: typed.window,
    sort: typed.sort || "risk",
    limit: Number(typed.limit) || null,
    exclusive: typed.overlap !== "allowed",
    ...filtersOf(form),
  });
  if (made) show(`/campaigns/${made.id}`, "visit");
}

async function makeTrigger(form) {
  const typed = Object.fromEntries(new FormData(form));
  const made = await send(form, "POST", {
    id: typed.id,
    destination: typed.destination,
    holdout: typed.holdout_percent / 100,
    window: typed.window,
    cooldown: typed.cooldown,
    max_per_day: Number(typed.max_per_day) || null,
    ...filtersOf(form),
  });
  if (made) show(`/triggers/${made.id}`, "visit");
}

async function setPaused(form, paused) {
  if (await send(form, "PATCH", { paused })) show(location.href, "visit");
}

async function testDestination(form) {
  const banner = one("[role=alert]", form);
  banner.hidden = true;
  const tried = await send(form, "POST");
  banner.className = `banner ${tried?.delivered ? "calm" : "bad"}`;
  if (!tried) return;
  banner.textContent = tried.error ?? `Delivered in ${Math.max(Math.round(tried.seconds * 1000), 1)} ms.`;
  banner.hidden = false;
}

async function postAndReload(form) {
  if (await send(form, "POST")) show(location.href, "visit");
}

async function takeSnapshot(form) {
  const typed = Object.fromEntries(new FormData(form));
  const asked = await send(form, "POST", { since: typed.since || null, days: Number(typed.days) || null, segment: typed.segment || null });
  if (asked) show(`${location.pathname}?snapshot=${asked.id}`, "visit");
}

async function remove(form) {
  if (await send(form, "DELETE")) show(form.dataset.then, "visit");
}

const SENDERS = {
  campaign: makeCampaign,
  trigger: makeTrigger,
  pause: (form) => setPaused(form, true),
  resume: (form) => setPaused(form, false),
  test: testDestination,
  enable: postAndReload,
  release: postAndReload,
  snapshot: takeSnapshot,
  delete: remove,
};
document.addEventListener("submit", ({ target: form }) => SENDERS[form.dataset.sends]?.(form));

document.addEventListener("click", async ({ target }) => {
  if (target.id !== "sign-out") return;
  const reply = await fetch("/logout", { method: "POST", signal: AbortSignal.timeout(10_000) }).catch(() => null);
  if (reply?.ok || reply?.status === 401) return location.reload();
  one("#signed-in").hidden = false;
});
