// A list of events that follows its end. Only a window of it is in the document.

import { button, fill, h } from "./dom.js";
import { ENTRIES } from "./entries.js";
import { perFrame } from "./pace.js";

const WINDOW = 200;
const MOST_KEPT = 10_000;
const MOST_LIVE_CHARACTERS = 8000;
const MOST_LIVE_LANES = 8;

export class Feed {
  #list = h("ol");
  #live = h("div");
  #earlier = button("Show earlier", () => this.#turnBack(), "quiet");
  #latest = button("↓ Latest", () => this.follow(), "primary.latest");
  #draw = perFrame(() => this.#render());
  #events = [];
  #rows = new Map();
  #typing = new Map();
  #replies = new Map();
  #scrolled = 0;
  /** The last event of the window, while the reader has left the end. */
  #anchor = null;

  /** The feed of one stage opens its prompts, and keeps all its events. */
  constructor(isOfStage) {
    this.isOfStage = isOfStage;
    this.element = h("div.feed.scroll", { tabindex: 0 }, this.#earlier, this.#list, this.#live, this.#latest);
    this.element.addEventListener("scroll", () => this.#onScroll());
    new ResizeObserver(this.#draw).observe(this.element);
    this.#earlier.hidden = this.#latest.hidden = true;
  }

  take(event) {
    const { event: name, data } = event;
    if (name === "agent.delta") {
      const text = ((this.#typing.get(data.lane)?.text ?? "") + data.text).slice(-MOST_LIVE_CHARACTERS);
      this.#typing.set(data.lane, { ...data, text });
    } else if (name.startsWith("pipeline.")) this.#typing.clear();
    else if (/^(agent.reply|stage|branch)/.test(name) || data.error) this.#typing.delete(data.lane);
    if (name === "agent.reply") this.#replies.set(data.lane, data.text.trim());
    if (name === "stage.completed" || name === "stage.failed") {
      data.isEcho = data.output.trim() === this.#replies.get(data.lane);
      this.#replies.delete(data.lane);
    }
    if (ENTRIES[name] && (name !== "cost.updated" || data.error)) this.#add(event);
    if (!this.isOfStage && this.#events.length > 2 * MOST_KEPT) this.#events.splice(0, MOST_KEPT);
    this.#draw();
  }

  follow() {
    this.#anchor = null;
    this.#draw();
  }

  /** A tool's result takes the place of its call. */
  #add(event) {
    const isItsCall = ({ data }) => ["call_id", "lane", "session"].every((key) => data[key] === event.data[key]);
    const index = event.event === "tool.completed" ? this.#events.findLastIndex(isItsCall) : -1;
    if (this.#events[index]?.event !== "tool.started") return this.#events.push(event);
    if (this.#anchor === this.#events[index]) this.#anchor = event;
    this.#events[index] = event;
  }

  #end() {
    return this.#anchor ? this.#events.lastIndexOf(this.#anchor) + 1 || WINDOW : this.#events.length;
  }

  #turnBack() {
    const first = this.#list.firstChild;
    this.#anchor = this.#events[Math.max(WINDOW, this.#end() - WINDOW / 2) - 1];
    this.#render();
    first.scrollIntoView({ block: "nearest" });
  }

  #onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    const [isAtEnd, wentUp] = [scrollHeight - scrollTop - clientHeight < 24, scrollTop < this.#scrolled];
    this.#scrolled = scrollTop;
    if (wentUp && !isAtEnd) this.#anchor ??= this.#events.at(-1);
    else if (isAtEnd && this.#anchor) this.#anchor = this.#events[this.#end() + WINDOW / 2] ?? null;
    else return;
    this.#draw();
  }

  #render() {
    const start = Math.max(0, this.#end() - WINDOW);
    const events = this.#events.slice(start, this.#end());
    const rows = new Map(events.map((event, n) => [event, this.#rows.get(event) ?? this.#row(event, events[n - 1])]));
    for (const [event, row] of this.#rows) if (!rows.has(event)) row.remove();
    let next = null;
    for (const row of [...rows.values()].reverse()) next = row.parentNode ? row : this.#list.insertBefore(row, next);
    this.#rows = rows;
    const typing = this.#anchor ? [] : [...this.#typing.values()].slice(0, MOST_LIVE_LANES);
    fill(
      this.#live,
      typing.map(({ lane, stage, text }) => [lane && h("span.lane", stage), h("pre.prose.live", text)]),
    );
    this.#earlier.hidden = !start;
    this.#latest.hidden = !this.#anchor;
    if (this.#anchor) return;
    this.element.scrollTop = this.element.scrollHeight;
    this.#scrolled = this.element.scrollTop;
  }

  /** Branches work at once, so a row says whose it is when the row before was another's. */
  #row({ event, data }, before) {
    const isHeading = event === "stage.started" || event === "stage.retrying";
    const isAnothers = !isHeading && data.stage && (before?.data.lane ?? data.lane) !== data.lane;
    return h("li", isAnothers && h("span.lane", data.stage), ENTRIES[event](data, this.isOfStage));
  }
}
