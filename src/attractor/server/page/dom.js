// Elements are made here, and strings only ever become text nodes, so nothing from a run can be markup.

const MOST_CHARACTERS = 20_000;

/** `h("a.quiet", {href}, "text")`. Attributes and children that are false or missing are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const shown = new WeakMap();

/** Draws only if `data` has changed, so that polling takes away nobody's focus or selection. */
export function update(element, data, draw) {
  const key = JSON.stringify(data);
  if (shown.get(element) !== key) fill(element, draw());
  shown.set(element, key);
}

export const button = (label, onclick, look = "plain") => h(`button.${look}`, { type: "button", onclick }, label);
export const badge = (status, label = status) => h("span.badge", { "data-status": status }, label);
export const field = (label, control) => h("label.field", h("span", label), control);
export const empty = (title, ...more) => h("div.empty", h("strong", title), more);
export const problem = (message) => h("p.notice.bad", { role: "alert" }, worded(message));

/** Attractor's own messages put names between backticks. */
export const worded = (message) => message.split(/`([^`\n]+)`/).map((part, n) => (n % 2 ? h("code", part) : part));

/** Long text loses its middle until it is asked for. Terminal colours are dropped. */
export function block(text, look = "code") {
  if (!text?.trim()) return null;
  const [all, half] = [text.replace(/\x1b\[[\d;]*m/g, "").trimEnd(), MOST_CHARACTERS / 2];
  if (all.length <= MOST_CHARACTERS) return h(`pre.${look}`, all);
  const more = button(`Show ${count(all.length - MOST_CHARACTERS, "more character")}`, () => fill(element, all));
  const element = h(`pre.${look}`, all.slice(0, half), "\n", more, "\n", all.slice(-half));
  return element;
}

/** A disclosure whose body is made when it is first opened. */
export function fold(summary, body, open = false) {
  const element = h("details", { open }, h("summary", summary));
  element.addEventListener("toggle", () => element.append(h("div", body())), { once: true });
  return element;
}

export function table(headings, rows) {
  const row = (cell, values) =>
    h(
      "tr",
      values.map((value) => h(cell, value)),
    );
  return h(
    "table",
    h("thead", row("th", headings)),
    h(
      "tbody",
      rows.map((values) => row("td", values)),
    ),
  );
}

/** A form that cannot be sent twice at once, and shows why it was refused. */
export function form(look, send, ...children) {
  const refusal = h("div.refusal");
  const element = h(`form.${look}`, children, refusal);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(refusal);
    try {
      await send(Object.fromEntries(new FormData(element, event.submitter)));
    } catch (error) {
      fill(refusal, problem(error.message));
    }
    element.ariaBusy = null;
  });
  return element;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (usd) => `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m ${Math.floor(seconds % 60)}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : new Date(time * 1000).toLocaleDateString();
}
