// The server's drawing of a pipeline, with a run's progress on it. Without a drawing, the stages are a list.

import { button, fill, h } from "./dom.js";

const [LEAST_FIT, MOST_FIT] = [0.6, 1.3];
const HANDS_OFF_MILLISECONDS = 8000;

export class Graph {
  #canvas = h("div.canvas", { tabindex: 0, role: "group", "aria-label": "Graph" });
  #stages = new Map();
  #edges = new Map();
  #links = [];
  #svg;
  #scale;
  #selected = "";
  #touched = -Infinity;

  constructor(signal, onPick) {
    const zoom = (label, name, factor) =>
      h("button", { type: "button", "aria-label": name, title: name, onclick: () => this.#zoom(factor) }, label);
    const tools = h("div.zoom", zoom("−", "Zoom out", 0.8), zoom("+", "Zoom in", 1.25), zoom("Fit", "Fit", 0));
    this.element = h("section.card.picture", this.#canvas, tools);
    this.#canvas.addEventListener("click", ({ target }) => {
      const stage = target.closest("[data-stage]")?.dataset.stage;
      if (stage) onPick(stage);
    });
    for (const name of ["wheel", "pointerdown", "keydown"]) {
      this.#canvas.addEventListener(name, () => (this.#touched = performance.now()), { passive: true });
    }
    const observer = new ResizeObserver(() => this.#size());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  show(outline, drawing) {
    this.#svg = drawing && new DOMParser().parseFromString(drawing, "image/svg+xml").documentElement;
    fill(this.#canvas, this.#svg || h("ul.stages", outline.nodes.map(listed)));
    for (const title of this.#canvas.querySelectorAll("title")) title.remove();
    for (const node of this.#canvas.querySelectorAll("g.node")) {
      node.dataset.stage = decodeURIComponent(node.id.slice("stage-".length));
    }
    const index = (selector, key) => new Map([...this.#canvas.querySelectorAll(selector)].map((e) => [key(e), e]));
    this.#stages = index("[data-stage]", (node) => node.dataset.stage);
    this.#links = outline.edges;
    this.#edges = index("g.edge", (edge) => edge.id);
    this.#size();
  }

  /** The stages of a child pipeline are not in this graph, and their edges are numbered in their own. */
  paint({ stages, current }) {
    const take = (edge) => this.#edges.get(`edge-${edge}`)?.classList.toggle("taken", true);
    for (const [name, { status, edges }] of stages) {
      const node = this.#stages.get(name);
      if (!node) continue;
      if (node.dataset.status !== status) node.dataset.status = status;
      edges.forEach(take);
    }
    this.#links.forEach(({ source, target }, edge) => stages.get(target)?.joined.has(source) && take(edge));
    if (!this.#selected && performance.now() - this.#touched > HANDS_OFF_MILLISECONDS) this.#reveal(current);
  }

  select(stage) {
    for (const [name, node] of this.#stages) node.classList.toggle("selected", name === stage);
    this.#selected = stage;
    this.#reveal(stage);
  }

  #reveal(stage) {
    const node = this.#stages.get(stage);
    if (!node) return;
    const [box, view] = [node.getBoundingClientRect(), this.#canvas.getBoundingClientRect()];
    if (box.top >= view.top && box.bottom <= view.bottom && box.left >= view.left && box.right <= view.right) return;
    const left = box.left - view.left - (view.width - box.width) / 2;
    this.#canvas.scrollBy(left, box.top - view.top - (view.height - box.height) / 2);
  }

  #fit() {
    const [{ width, height }, room] = [this.#svg.viewBox.baseVal, this.element];
    return Math.min((room.clientWidth - 16) / width, (room.clientHeight - 16) / height, MOST_FIT);
  }

  /** A factor of 0 shows the whole graph, however small that makes it. */
  #zoom(factor) {
    const [canvas, before] = [this.#canvas, this.#size()];
    const [x, y] = [canvas.scrollLeft + canvas.clientWidth / 2, canvas.scrollTop + canvas.clientHeight / 2];
    this.#scale = Math.min(3, Math.max(before * factor, factor ? Math.min(0.3, this.#fit()) : this.#fit()));
    const growth = this.#size() / before;
    canvas.scrollTo(x * growth - canvas.clientWidth / 2, y * growth - canvas.clientHeight / 2);
  }

  #size() {
    if (!this.#svg) return 1;
    const scale = this.#scale ?? Math.max(this.#fit(), LEAST_FIT);
    for (const side of ["width", "height"]) this.#svg.setAttribute(side, this.#svg.viewBox.baseVal[side] * scale);
    return scale;
  }
}

function listed(node) {
  const element = button([h("strong", node.label || node.id), h("span.muted", node.kind)], null);
  element.dataset.stage = node.id;
  return h("li", element);
}
