// How each event reads in the activity of a run. Events that are not named here are not shown.

import { linkTo } from "./api.js";
import { badge, block, count, duration, fold, h, worded } from "./dom.js";

const note = (text, look = "muted") => h(`p.note.${look}`, worded(text));
const said = (who, text) => h("div.said", h("span.muted", who), block(text, "prose"));
const brief = (text) => h("span.brief", text.slice(0, 200));
const folded = (name, text, open) => fold([h("b", name), brief(text)], () => block(text, "prose"), open);

function heading({ stage, kind, visit, attempt, why, at }) {
  const facts = [kind, visit > 1 && `visit ${visit}`, attempt > 1 && `attempt ${attempt}`, why].filter(Boolean);
  const name = h("button.link", { "data-stage": stage, title: "Show only this stage" }, stage);
  return h("h3", name, h("span.brief", facts.join(" · ")), h("time.muted", new Date(at * 1000).toLocaleTimeString()));
}

function ending(status, data) {
  const label = data.label && h("span", `→ ${data.label}`);
  return [
    !data.isEcho && block(data.output),
    block(data.stderr),
    data.error && note(data.error, "bad"),
    h("p.row", badge(status, data.outcome), label, h("span.muted", duration(data.duration))),
  ];
}

function tool(data, status) {
  const given = Object.entries(data.arguments?.constructor === Object ? data.arguments : { arguments: data.arguments });
  const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));
  const part = (name, value) => [h("span.muted", name), block(value)];
  return fold(
    [
      h("b.tool", { "data-status": status }, data.tool),
      brief(given.length ? text(given[0][1]) : ""),
      status === "failed" && badge(status),
    ],
    () => [given.map(([name, value]) => part(name, text(value))), data.output && part("result", text(data.output))],
  );
}

const stopped = (status) => (data) =>
  h(
    "div.milestone",
    badge(status, `run ${status}`),
    h("span.muted", worded(data.error ?? count(data.nodes_completed, "step"))),
  );

export const ENTRIES = {
  "stage.started": heading,
  "stage.retrying": heading,
  "stage.completed": (data) => ending("completed", data),
  "stage.failed": (data) => ending("failed", data),
  "agent.input": ({ source, text }, isClose) =>
    source === "task" ? folded("Prompt", text, isClose) : folded(source === "steering" ? "Steering" : "Notice", text),
  "agent.reply": ({ thinking, text }) => [thinking && folded("Thinking", thinking), block(text, "prose")],
  "agent.compacted": ({ text }) => folded("Summary of earlier turns", text),
  "tool.started": (data) => tool(data, "running"),
  "tool.completed": (data) => tool(data, data.is_error ? "failed" : "completed"),
  "interview.started": ({ question }) => said("Question", question),
  "interview.completed": ({ answer }) => said("Answer", answer),
  "interview.timeout": ({ answer }) => said("Nobody answered in time, so the default was taken", answer),
  "steering.queued": ({ text }) => said("Message to the agents", text),
  "branch.completed": ({ status, error }) => note(`The branch ended: ${error ?? status}`),
  "cost.updated": ({ error }) => error && note(`A model call failed: ${error}`, "bad"),
  warning: ({ message }) => note(message, "warning"),
  "pipeline.forked": ({ from }) => h("div.milestone", "Forked from", h("a", { href: linkTo(from) }, from)),
  "pipeline.resumed": () => h("div.milestone", badge("running", "run resumed")),
  "pipeline.paused": stopped("paused"),
  "pipeline.completed": stopped("completed"),
  "pipeline.failed": stopped("failed"),
  "pipeline.cancelled": stopped("cancelled"),
};
