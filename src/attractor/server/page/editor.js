import { budgetField, changes, modelField } from "./actions.js";
import { get, linkTo, pathOf, post } from "./api.js";
import { badge, button, count, field, fill, form, h, problem, update, worded } from "./dom.js";
import { Graph } from "./graph.js";
import { paced } from "./pace.js";

const EXAMPLE = `digraph Review {
    goal = "Describe this project in NOTES.md"

    start  [shape=Mdiamond]
    write  [prompt="Your task: $goal"]
    review [shape=hexagon, label="Is it good?"]
    done   [shape=Msquare]

    start -> write -> review
    review -> done  [label="[A] Approve"]
    review -> write [label="[R] Revise"]
}
`;
const SEVERITIES = { error: "failed", warning: "paused", info: "pending" };

/** Begins with a copy of a run's pipeline, or else with this tab's draft. */
export async function editorView(run, signal) {
  const kept = JSON.parse(sessionStorage.getItem("attractor.draft")) ?? { dot_source: EXAMPLE, files: {} };
  let { dot_source, files } = run ? await get(`${pathOf(run)}/source`) : kept;
  const text = h("textarea", { "aria-label": "Pipeline", spellcheck: "false", autocapitalize: "off", wrap: "off" });
  const [gutter, verdict, included] = [
    h("pre", { "aria-hidden": "true" }),
    h("span", { role: "status" }),
    h("div.row"),
  ];
  const [diagnostics, inputs] = [h("ul.diagnostics"), h("div.inputs")];
  const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange: openFiles });
  const graph = new Graph(signal, (stage) => select(text.value.search(declarationOf(stage))));
  const typed = new Map();
  const context = () => Object.fromEntries([...inputs.querySelectorAll("input")].flatMap(given));
  const check = paced(() => validate().catch((error) => fill(diagnostics, h("li", problem(error.message)))), 400);

  async function validate() {
    const draft = { dot_source: text.value, files };
    const found = await post("validate", { ...draft, svg: true });
    const errors = found.diagnostics.filter(({ severity }) => severity === "error").length;
    fill(verdict, found.valid ? badge("completed", "valid") : badge("failed", count(errors, "error")));
    fill(diagnostics, found.diagnostics.slice(0, 100).map(diagnostic));
    graph.element.classList.toggle("stale", !found.valid);
    if (!found.graph) return;
    graph.show(found.graph, found.svg);
    update(inputs, found.graph.inputs, () => found.graph.inputs.map(input));
  }

  function input({ name, required, default: placeholder }) {
    const oninput = ({ target }) => typed.set(name, target.value);
    return field(name, h("input", { "data-name": name, required, placeholder, value: typed.get(name), oninput }));
  }

  function diagnostic({ file: name, line, column, severity, message, fix }) {
    const before = text.value.split("\n", line - 1).reduce((length, each) => length + each.length + 1, 0);
    const place =
      name in files ? h("code", `${name}:${line}`) : button(`line ${line}`, () => select(before + column - 1), "link");
    return h(
      "li",
      badge(SEVERITIES[severity], severity),
      h("div.grow", worded(message), h("p.muted", worded(fix))),
      place,
    );
  }

  function select(offset) {
    if (offset < 0) return;
    text.focus();
    text.setSelectionRange(offset, `${text.value}\n`.indexOf("\n", offset));
    const line = text.value.slice(0, offset).split("\n").length;
    text.scrollTop = line * parseFloat(getComputedStyle(text).lineHeight) - text.clientHeight / 2;
  }

  function edited() {
    const lines = text.value.split("\n").length;
    const remove = (name) => () => delete files[name] && edited();
    update(gutter, lines, () => Array.from({ length: lines }, (_, index) => index + 1).join("\n"));
    update(included, Object.keys(files), () => Object.keys(files).map((name) => button(`${name} ×`, remove(name))));
    check();
    sessionStorage.setItem("attractor.draft", JSON.stringify({ dot_source: text.value, files }));
  }

  /** The pipeline is the DOT file that none of the others names. The rest go with it. */
  async function openFiles() {
    const opened = await Promise.all([...chooser.files].map(async (file) => [file.name, await file.text()]));
    const isNamed = (name) => opened.some(([other, content]) => other !== name && content.includes(name));
    const main = opened.find(([name]) => /\.(dot|gv)$/.test(name) && !isNamed(name));
    if (main) text.value = main[1];
    files = { ...(!main && files), ...Object.fromEntries(opened.filter((file) => file !== main)) };
    chooser.value = "";
    edited();
  }

  async function start(options) {
    const draft = { dot_source: text.value, files, context: context(), goal: options.goal.trim() || null };
    location.hash = linkTo((await post("pipelines", { ...draft, ...changes(options) })).id);
  }

  document.title = "New run · Attractor";
  if (run) history.replaceState(null, "", "#/new"); // So that a reload keeps the edits.
  text.value = dot_source;
  text.addEventListener("input", edited);
  text.addEventListener("scroll", () => (gutter.scrollTop = text.scrollTop));
  edited();

  const tools = h(
    "header",
    verdict,
    included,
    h("span.grow"),
    button("Open files…", () => chooser.click(), "quiet"),
  );
  const editor = h("section.card.editor", tools, chooser, h("div.lines", gutter, text), diagnostics);
  const goal = field("Goal", h("input", { name: "goal", placeholder: "as in the pipeline" }));
  const options = [goal, inputs, modelField("default"), budgetField("default"), h("button.primary", "Start run")];
  return h(
    "div.workbench",
    h("h1", "New run"),
    h("div.split.even", editor, graph.element),
    form("card.launch", start, options),
  );
}

const given = (input) => (input.value ? [[input.dataset.name, input.value]] : []);
const declarationOf = (stage) => new RegExp(`(?<=^\\s*"?)${stage.replace(/\W/g, "\\$&")}"?\\s*\\[`, "m");
