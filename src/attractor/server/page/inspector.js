// The panel beside the graph: what the whole run, or one of its stages, did.

import { get, pathOf } from "./api.js";
import { ofRun, ofStage, source } from "./details.js";
import { diffView } from "./diff.js";
import { empty, fill, h, update } from "./dom.js";
import { Feed } from "./feed.js";
import { paced } from "./pace.js";

const TABS = ["Activity", "Changes", "Details", "Source"];

export class Inspector {
  stage = "";
  #tab = TABS[0];
  #tabs = TABS.map((name) => h("button", { role: "tab", onclick: () => this.open(name) }, name));
  #picker = h("select", { "aria-label": "Stage", onchange: () => this.pick(this.#picker.value) });
  #visit = h("input", { type: "number", min: 1, placeholder: "last", onchange: () => this.#reload() });
  #panel = h("div.panel", { role: "tabpanel" });
  #sheet;
  #whole = new Feed(false);
  /** The chosen stage's feed, and the events that came while its past was on the way. */
  #close = null;
  #reload = paced(() => this.#load(), 100);
  #reloadSoon = paced(() => this.#reload(), 2000);

  constructor(run, outline, progress, onPick) {
    Object.assign(this, { path: pathOf(run), outline, progress, onPick });
    const tabs = h("div.tabs", { role: "tablist", onkeydown: (event) => this.#onArrow(event) }, this.#tabs);
    this.element = h("section.card.inspector", h("header", tabs, this.#picker), this.#panel);
    this.#panel.addEventListener("click", ({ target }) => target.dataset.stage && this.pick(target.dataset.stage));
    this.listStages();
    this.open(this.#tab);
  }

  take(event) {
    this.#whole.take(event);
    const close = this.#close;
    if (close && event.data.stage === this.stage) {
      if (close.held) close.held.push(event);
      else this.#passOn(event);
    }
    if (/^(stage|pipeline)\./.test(event.event) && ["Changes", "Details"].includes(this.#tab)) this.#reloadSoon();
  }

  listStages() {
    const names = [...new Set([...this.outline.nodes.map(({ id }) => id), ...this.progress.stages.keys()])];
    const option = (name) => h("option", { value: name, selected: name === this.stage }, name || "All stages");
    update(this.#picker, names.length, () => ["", ...names].map(option));
  }

  async pick(stage) {
    this.stage = this.#picker.value = stage;
    this.#visit.value = "";
    const close = (this.#close = stage ? { feed: new Feed(true), held: [], last: 0, visits: 0 } : null);
    this.onPick(stage);
    this.open(this.#tab);
    if (!close) return;
    const past = await get(`${this.path}/transcript`, { stage }).catch((error) => {
      close.feed.element.prepend(empty(error.status === 404 ? "The run has not come to this stage" : error.message));
      return [];
    });
    if (close !== this.#close) return;
    for (const event of [...past, ...close.held]) this.#passOn(event);
    close.held = null;
  }

  open(tab) {
    this.#tab = this.#panel.ariaLabel = tab;
    for (const element of this.#tabs) {
      element.ariaSelected = element.textContent === tab;
      element.tabIndex = element.textContent === tab ? 0 : -1;
    }
    const feed = this.#close?.feed ?? this.#whole;
    this.#sheet = h("div.scroll.stack", { tabindex: 0 }, h("p.muted", "Loading…"));
    const visits = this.progress.stages.get(this.stage)?.visits;
    const visit = tab === "Changes" && visits > 1 && h("label.row.visit", "Visit", this.#visit, `of ${visits}`);
    fill(this.#panel, visit, tab === "Activity" ? feed.element : this.#sheet);
    if (tab === "Activity") feed.follow();
    else this.#reload();
  }

  #passOn(event) {
    const close = this.#close;
    if (event.id <= close.last) return;
    close.last = event.id ?? close.last;
    close.feed.element.querySelector(":scope > .empty")?.remove();
    if (event.event === "stage.started") event.data.visit = ++close.visits;
    close.feed.take(event);
  }

  #onArrow({ key }) {
    const step = { ArrowRight: 1, ArrowLeft: TABS.length - 1 }[key];
    if (!step) return;
    const next = (TABS.indexOf(this.#tab) + step) % TABS.length;
    this.open(TABS[next]);
    this.#tabs[next].focus();
  }

  async #load() {
    const [sheet, stage, visit] = [this.#sheet, this.stage, this.#visit.value];
    try {
      if (this.#tab === "Changes") {
        const patch = await get(`${this.path}/diff`, stage && { stage, ...(visit && { visit }) });
        update(sheet, patch, () => diffView(patch));
      } else if (this.#tab === "Source") {
        fill(sheet, source(await get(`${this.path}/source`)));
      } else if (this.#tab === "Details") {
        const report = await get(this.path);
        const node = this.outline.nodes.find(({ id }) => id === stage);
        update(sheet, { ...report, duration: 0 }, () => (stage ? ofStage(stage, node, report) : ofRun(report)));
      }
    } catch (error) {
      update(sheet, error.message, () => empty("Nothing to show", h("p", error.message)));
    }
  }
}
