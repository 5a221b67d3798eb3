// A run's facts, as tables.

import { block, dollars, duration, fold, h, table } from "./dom.js";

const MOST_ROWS = 100;

export const source = ({ dot_source, files }) => [
  block(dot_source),
  Object.entries(files).map(([name, text]) => fold(h("code", name), () => block(text))),
];

function facts(title, values) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  const rows = given.slice(0, 10 * MOST_ROWS).map(([name, value]) => [h("dt", name), h("dd", text(value))]);
  return rows.length && h("section", h("h2", title), h("dl", rows));
}

function spending(title, heading, tallies) {
  const dearest = Object.entries(tallies).sort(([, a], [, b]) => b.cost_usd - a.cost_usd || b.seconds - a.seconds);
  const rows = dearest.slice(0, MOST_ROWS).map(([name, { calls, usage, seconds, cost_usd }]) => {
    const numbers = [calls, usage.input_tokens, usage.output_tokens].map((n) => (n ? n.toLocaleString("en") : "–"));
    return [name, ...numbers, seconds ? duration(seconds) : "–", dollars(cost_usd)];
  });
  return rows.length && h("section", h("h2", title), table([heading, "Calls", "In", "Out", "Time", "Cost"], rows));
}

export function ofRun({ workdir, branch, folder, forked_from, stages, models, context }) {
  return [
    facts("Run", { Workdir: workdir, Branch: branch, "Run folder": folder, "Forked from": forked_from }),
    spending("Cost by stage", "Stage", stages),
    spending("Cost by model", "Model", models),
    facts("Context", context),
  ];
}

export function ofStage(stage, node, { stages, context }) {
  return [
    node && facts("Stage", { kind: node.kind, model: node.model, provider: node.provider, ...node.attributes }),
    Object.hasOwn(stages, stage) && spending("Cost", "Stage", { [stage]: stages[stage] }),
    facts("Context", Object.fromEntries(Object.entries(context).filter(([key]) => key.startsWith(`${stage}.`)))),
  ];
}
