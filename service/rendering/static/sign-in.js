// This page stands at the address that was asked for, so a reload with the cookie shows what was wanted.
"use strict";

function refuse(reason) {
  const refusal = document.querySelector("[role=alert]");
  refusal.textContent = reason;
  refusal.hidden = false;
}

if (location.hash === "#link-expired") {
  history.replaceState(null, "", location.pathname);
  refuse("That sign-in link has been used or has expired. Use the read key instead.");
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = event.target.elements.key;
  const request = { method: "POST", headers: { "Content-Type": "application/json" } };
  const reply = await fetch("/login", { ...request, body: JSON.stringify({ key: key.value }) }).catch(() => null);
  if (reply?.ok) return location.reload();
  const reasons = {
    401: "That is not the read key.",
    403: "That key only sends events. Use the read key.",
    503: "Onemore cannot start a session, because its Redis is out of reach or full. Try again in a moment.",
  };
  refuse(reasons[reply?.status] ?? "Onemore is not answering. Try again in a moment.");
  key.select();
});
