// What a person can do to a run. Each takes a `desk`: the run's path, its report and progress, and `refresh`.

import { ENDINGS, linkTo, post } from "./api.js";
import { block, button, count, field, fold, form, h, problem } from "./dom.js";

/** Whether an answer is all that the run needs. */
export const onlyAsks = ({ status, next_command }) =>
  status === "paused" && next_command?.startsWith("attractor answer");

export function actionsFor(desk) {
  const { id, status } = desk.report;
  const isOver = ENDINGS.includes(status);
  return [
    ["paused", "interrupted"].includes(status) &&
      !onlyAsks(desk.report) &&
      button("Resume", () => resume(desk), "primary"),
    !isOver && button("Steer", () => steer(desk)),
    button("Fork", () => fork(desk)),
    h("a.plain", { href: `#/new/${encodeURIComponent(id)}` }, "Edit a copy"),
    !isOver && button("Cancel", () => cancel(desk), "danger"),
  ];
}

export function questionCard(desk, question) {
  const { qid, stage, choices, failure, last_output, files_changed, deadline } = question;
  const send = async ({ choice, text }) => {
    const answer = [choice, text.trim()].filter(Boolean).join(": ");
    await post(`${desk.path}/questions/${encodeURIComponent(qid)}/answer`, { answer });
    desk.refresh();
  };
  const nameOf = ({ key, label }) => (choices.filter((other) => other.key === key).length === 1 && key) || label;
  const choice = (each) => h("button.choice", { name: "choice", value: nameOf(each) }, each.label);
  const label = choices.length ? "Feedback (optional)" : "Your answer";
  const until =
    deadline && `At ${new Date(deadline * 1000).toLocaleString()} the default is taken: ${question.default}`;
  return form(
    "card.question",
    send,
    h("h2", h("code", stage), " is waiting for you"),
    h("p.asked", question.question),
    failure && problem(`The run came here with a failure: ${failure}`),
    last_output && fold([h("b", "Last output"), h("span.brief", last_output.slice(0, 200))], () => block(last_output)),
    h(
      "div.reply",
      h("textarea", { name: "text", rows: 1, "aria-label": label, placeholder: label, required: !choices.length }),
      choices.length ? choices.map(choice) : h("button.choice", "Send"),
      files_changed.length && button(`Review ${count(files_changed.length, "changed file")}`, desk.review, "quiet"),
    ),
    until && h("p.muted", until),
  );
}

export const budgetField = (placeholder) =>
  field("Budget in dollars", h("input", { name: "max_budget_usd", type: "number", min: 0, step: "any", placeholder }));
export const modelField = (placeholder) => field("Model", h("input", { name: "model", placeholder }));

/** Fields that were left empty change nothing. */
export function changes({ model, max_budget_usd, max_steps }) {
  const number = (text) => (text ? Number(text) : null);
  return { model: model.trim() || null, max_budget_usd: number(max_budget_usd), max_steps: number(max_steps) };
}

function dialog(desk, { title, about, verb, look = "primary", send }, ...fields) {
  const done = async (given) => {
    await send(given);
    element.close();
    desk.refresh();
  };
  const buttons = h(
    "div.row.end",
    button("Back", () => element.close()),
    h(`button.${look}`, verb),
  );
  const content = form("stack", done, h("h1", title), h("p.muted", about), fields, buttons);
  const element = h("dialog.card", { "aria-label": title, onclose: () => element.remove() }, content);
  document.body.appendChild(element).showModal();
}

function steer(desk) {
  const about = "The agents read this after their present round of tool calls, or when the run goes on.";
  const send = ({ text }) => post(`${desk.path}/steer`, { text });
  const message = field("Message", h("textarea", { name: "text", rows: 4, required: true }));
  dialog(desk, { title: "Steer the run", about, verb: "Send", send }, message);
}

function cancel(desk) {
  const about = "It ends for good, and cannot be resumed. Its work so far is kept, and you can fork from it.";
  const send = () => post(`${desk.path}/cancel`);
  dialog(desk, { title: "Cancel this run?", about, verb: "Cancel the run", look: "danger", send });
}

function resume(desk) {
  const about = desk.report.error ?? "It carries on from where it stopped.";
  const send = (given) => post(`${desk.path}/resume`, changes(given));
  const steps = field(
    "Most steps",
    h("input", { name: "max_steps", type: "number", min: 1, placeholder: "unchanged" }),
  );
  const fields = [budgetField(desk.report.max_budget_usd), steps, modelField("unchanged")];
  dialog(desk, { title: "Resume the run", about, verb: "Resume", send }, fields);
}

function fork(desk) {
  const about = "A new run begins just before a stage of this one, with the files and context as they were then.";
  const send = async (given) => {
    const stage = given.visit ? `${given.stage}#${given.visit}` : given.stage;
    location.hash = linkTo((await post(`${desk.path}/fork`, { stage, ...changes(given) })).id);
  };
  const chosen = desk.chosenStage() || desk.report.current_node;
  const onMainPath = [...desk.progress.stages].filter(([, { lane, kind }]) => !lane && kind !== "join");
  const options = onMainPath.map(([name]) => h("option", { value: name, selected: name === chosen }, name));
  dialog(
    desk,
    { title: "Fork the run", about, verb: "Fork", send },
    field("From stage", h("select", { name: "stage", required: true }, options)),
    field("Visit", h("input", { name: "visit", type: "number", min: 1, placeholder: "last" })),
    budgetField("unchanged"),
    modelField("unchanged"),
  );
}
