import { actionsFor, onlyAsks, questionCard } from "./actions.js";
import { ENDINGS, follow, get, getText, pathOf } from "./api.js";
import { badge, count, dollars, duration, fill, fold, h, update, worded } from "./dom.js";
import { Graph } from "./graph.js";
import { Inspector } from "./inspector.js";
import { every, paced, perFrame } from "./pace.js";
import { Progress } from "./progress.js";

export async function runView(run, signal) {
  const path = pathOf(run);
  const [report, outline] = await Promise.all([get(path), get(`${path}/graph`)]);
  const progress = new Progress();
  const graph = new Graph(signal, (stage) => inspector.pick(stage === inspector.stage ? "" : stage));
  const inspector = new Inspector(run, outline, progress, (stage) => graph.select(stage));
  const [status, actions, figures] = [h("span", { role: "status" }), h("div.row"), h("div.figures")];
  const [notices, questions] = [h("div.stack"), h("div.stack.questions", { "aria-live": "polite" })];
  let cards = new Map();

  const refresh = paced(() => load().catch(() => {}), 300); // A banner says that the server is away.
  const desk = { path, report, progress, refresh, review, chosenStage: () => inspector.stage };
  const paint = perFrame(() => {
    graph.paint(progress);
    inspector.listStages();
  });

  function review() {
    inspector.pick("");
    inspector.open("Changes");
    inspector.element.scrollIntoView({ block: "nearest" });
  }

  async function load() {
    if (signal.aborted) return;
    const now = await get(path);
    const asks = now.questions.length && !ENDINGS.includes(now.status);
    showQuestions(asks ? await get(`${path}/questions`) : []);
    showReport(now);
  }

  function showReport(now) {
    if (signal.aborted) return;
    desk.report = now;
    const word = cards.size ? "needs an answer" : now.status;
    document.title = `${now.name || run}: ${word} · Attractor`;
    graph.element.dataset.run = now.status;
    update(status, word, () => badge(cards.size ? "paused" : now.status, word));
    update(actions, [now.status, now.next_command], () => actionsFor(desk));
    fill(figures, figuresOf(now));
    update(notices, [now.status, now.error, now.warnings, now.branch, now.unresolved], () => noticesOf(now));
  }

  /** A card stays in place for as long as its question is open, with whatever has been typed in it. */
  function showQuestions(open) {
    const now = new Map(open.map((each) => [each.qid, cards.get(each.qid) ?? questionCard(desk, each)]));
    for (const [qid, card] of cards) if (!now.has(qid)) card.remove();
    questions.append(...[...now.values()].filter((card) => !card.parentNode));
    cards = now;
  }

  follow(run, signal, (event) => {
    progress.take(event);
    inspector.take(event);
    if (!event.id) return;
    paint();
    refresh();
  });
  getText(`${path}/graph?format=svg`)
    .catch(() => null)
    .then((drawing) => {
      graph.show(outline, drawing);
      graph.select(inspector.stage);
      paint();
    });
  every(1000, signal, () => ENDINGS.includes(desk.report.status) || refresh());
  showReport(report);

  const title = h("div.row", h("h1", report.name || "Unnamed pipeline"), status, h("code.muted", run));
  const header = h("header.heading", h("div.grow", title, report.goal && h("p.goal", report.goal)), actions);
  return h("div.workbench", header, figures, notices, questions, h("div.split", graph.element, inspector.element));
}

function figuresOf({ cost_usd, unconfirmed_usd, max_budget_usd, steps, duration: seconds, scripted }) {
  const [value, max] = [cost_usd + unconfirmed_usd, max_budget_usd];
  const meter = h("progress", { value, max, "aria-label": "Budget used", class: value > 0.8 * max && "high" });
  const unconfirmed = unconfirmed_usd && ` (and up to ${dollars(unconfirmed_usd)} unconfirmed)`;
  return [
    h("span.row", h("span", h("b", dollars(cost_usd)), ` of ${dollars(max)}`, unconfirmed), meter),
    h("span", h("b", count(steps, "step"))),
    h("span", h("b", duration(seconds)), " at work"),
    scripted && h("span", "Scripted replies: no model is called"),
  ];
}

function noticesOf(report) {
  const { status, error, warnings, branch, unresolved } = report;
  const listed = () => warnings.slice(0, 200).map((warning) => h("p.note", worded(warning)));
  return [
    error && !onlyAsks(report) && h(status === "failed" ? "p.notice.bad" : "p.notice", worded(error)),
    status === "interrupted" && h("p.notice", "The process that had this run is gone. Resume carries it on."),
    status === "completed" && unresolved.length && h("p.notice", `Still failing: ${unresolved.join(", ")}`),
    status === "completed" && branch && h("p.notice.good", "The work is on the branch ", h("code", branch)),
    warnings.length &&
      fold([h("b.warning", count(warnings.length, "warning")), h("span.brief", worded(warnings[0]))], listed),
  ];
}
