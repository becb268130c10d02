// The service draws the charts. This shows the values under the pointer or a finger, and steps through them with the
// arrow keys. A plot's data-tips holds [text, left, top], the last two in percent of its field.
"use strict";

{
  const [tip, spot] = ["tip", "spot"].map((id) => Object.assign(document.createElement("div"), { id, hidden: true }));
  const spoken = Object.assign(document.createElement("div"), { className: "unseen", ariaLive: "polite" });
  document.body.append(spot, tip, spoken);
  let read = { text: "", tips: [] };
  let shown = { plot: null, at: -1 };

  const tipsOf = ({ dataset: { tips: text } }) => (read = read.text === text ? read : { text, tips: JSON.parse(text) }).tips;
  const fieldOf = (plot) => plot.querySelector(".field").getBoundingClientRect();
  const placeOf = ([, left, top], field) => [field.left + (field.width * left) / 100, field.top + (field.height * top) / 100];
  const within = (value, low, high) => Math.max(low, Math.min(value, high));

  const hide = () => {
    tip.hidden = spot.hidden = true;
    shown = { plot: null, at: -1 };
  };

  const show = (plot, at) => {
    const values = tipsOf(plot)[at];
    if (!values || !plot.isConnected) return hide();
    shown = { plot, at };
    tip.textContent = values[0];
    tip.hidden = spot.hidden = false;
    const [x, y] = placeOf(values, fieldOf(plot));
    const [width, height, screen] = [tip.offsetWidth, tip.offsetHeight, document.documentElement.clientWidth];
    spot.style.translate = `${x}px ${y}px`;
    tip.style.translate = `${within(x - width / 2, 4, screen - width - 4)}px ${y > height + 16 ? y - height - 12 : y + 12}px`;
  };

  const point = (event) => {
    const plot = event.target.closest?.(".plot");
    if (!plot) return hide();
    const [field, { pointing }] = [fieldOf(plot), plot.dataset];
    const distances = tipsOf(plot).map((values) => {
      const [x, y] = placeOf(values, field);
      return Math.hypot(pointing === "y" ? 0 : x - event.clientX, pointing === "x" ? 0 : y - event.clientY);
    });
    show(plot, distances.indexOf(Math.min(...distances)));
  };

  // In a grid of cells, up and down keep to the column.
  const rowStep = (plot, tips, at, by) => {
    if (!plot.querySelector(".cells") || at < 0) return at + by;
    const column = tips.flatMap((values, index) => (values[1] === tips[at][1] ? [index] : []));
    return column[column.indexOf(at) + by] ?? at;
  };

  document.addEventListener("keydown", (event) => {
    const plot = event.target;
    if (event.key === "Escape") return hide();
    if (!plot.matches?.(".plot") || event.altKey || event.ctrlKey || event.metaKey) return;
    const tips = tipsOf(plot);
    const at = shown.plot === plot ? Math.min(shown.at, tips.length - 1) : -1;
    const [up, down] = [-1, 1].map((by) => rowStep(plot, tips, at, by));
    const leap = Math.ceil(tips.length / 10);
    const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: up, ArrowDown: down, PageUp: at - leap, PageDown: at + leap, Home: 0, End: Infinity };
    if (!(event.key in moves) || !tips.length) return;
    event.preventDefault();
    const next = within(moves[event.key], 0, tips.length - 1);
    const [[x], frame] = [placeOf(tips[next], fieldOf(plot)), plot.getBoundingClientRect()];
    plot.scrollLeft += x - within(x, frame.left + frame.width / 2, frame.right - 24);
    show(plot, next);
    spoken.textContent = tip.textContent;
  });

  document.addEventListener("pointermove", point);
  document.addEventListener("pointerdown", point);
  document.addEventListener("focusout", ({ target }) => target === shown.plot && hide());
  document.documentElement.addEventListener("mouseleave", hide);
  document.addEventListener("scroll", () => shown.plot && show(shown.plot, shown.at), true);
  document.addEventListener("drawn", () => shown.plot && show(shown.plot, shown.at));

  // A table that is wider than its card says so, and the arrow keys scroll it.
  const markWideTables = () => {
    for (const frame of document.querySelectorAll(".scroll")) {
      const wide = frame.scrollWidth > frame.clientWidth + 1;
      frame.classList.toggle("overflowing", wide);
      if (wide) frame.tabIndex = 0;
      else frame.removeAttribute("tabindex");
    }
  };
  markWideTables();
  addEventListener("resize", markWideTables);
  document.addEventListener("drawn", markWideTables);
  document.addEventListener("toggle", markWideTables, true);

  // On paper, nothing can be opened.
  addEventListener("beforeprint", () => {
    const closed = [...document.querySelectorAll("details:not([open], .picker)")];
    closed.forEach((each) => (each.open = true));
    addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)), { once: true });
  });
}
