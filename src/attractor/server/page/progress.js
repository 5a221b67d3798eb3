const STATUS_AFTER = {
  "stage.started": "running",
  "stage.retrying": "running",
  "stage.completed": "completed",
  "stage.failed": "failed",
  "interview.started": "paused",
  "interview.completed": "running",
  "interview.timeout": "running",
};

/** Where a run has been, folded from its events. It grows with the stages, not with the steps. */
export class Progress {
  /** By name, in the order of their first visits. */
  stages = new Map();
  /** The stage that began last. */
  current = "";
  #parents = new Map();
  /** By lane, the stages at which its branches ended. No event names the edges from those to the join. */
  #arriving = new Map();

  take({ event, data }) {
    if (event === "pipeline.failed" || event === "pipeline.cancelled") this.#cutShort(() => true);
    if (event === "branch.started") this.#parents.set(data.lane, data.parent);
    if (event === "branch.completed") this.#endBranch(data);
    if (!STATUS_AFTER[event]) return;
    const stage = this.stages.get(data.stage) ?? { visits: 0, edges: new Set(), joined: new Set() };
    this.stages.set(data.stage, Object.assign(stage, { status: STATUS_AFTER[event], lane: data.lane }));
    if (event !== "stage.started") return;
    this.current = data.stage;
    data.visit = ++stage.visits;
    if (data.edge !== null) stage.edges.add(data.edge);
    for (const source of this.#arriving.get(data.lane) ?? []) stage.joined.add(source);
    this.#arriving.delete(data.lane);
    stage.kind = data.kind;
  }

  #endBranch({ lane, stage, status }) {
    const parent = this.#parents.get(lane);
    if (status === "completed") this.#arriving.set(parent, (this.#arriving.get(parent) ?? new Set()).add(stage));
    else this.#cutShort((each) => each.lane === lane);
  }

  #cutShort(isAffected) {
    for (const stage of this.stages.values()) {
      if (["running", "paused"].includes(stage.status) && isAffected(stage)) stage.status = "cancelled";
    }
  }
}
