import { get, linkTo } from "./api.js";
import { ago, badge, button, dollars, empty, h, update } from "./dom.js";
import { every, paced } from "./pace.js";

const PAGE = 50;
const STATUSES = ["running", "pending", "paused", "interrupted", "completed", "failed", "cancelled"];

export async function listView(signal) {
  const lists = h("div.stack");
  const filter = h(
    "select",
    { "aria-label": "Status", onchange: () => turnTo(0) },
    h("option", { value: "" }, "Any status"),
    STATUSES.map((status) => h("option", status)),
  );
  let offset = 0;

  async function load() {
    const status = filter.value;
    const [waiting, page] = await Promise.all([
      status || offset ? { pipelines: [] } : get("pipelines", { waiting: true, limit: PAGE }),
      get("pipelines", { limit: PAGE, offset, ...(status && { status }) }),
    ]);
    if (signal.aborted) return;
    const first = waiting.pipelines;
    const rest = page.pipelines.filter((run) => !first.some(({ id }) => id === run.id));
    const focused = lists.querySelector("a:focus")?.hash;
    document.title = `${first.length ? `(${first.length}) ` : ""}Runs · Attractor`;
    update(lists, [first, page, status, Math.floor(Date.now() / 60_000)], () => [
      section("Waiting for you", first),
      section(first.length ? "Other runs" : "Newest first", rest),
      !first.length && !rest.length && (status ? empty(`No run is ${status}`) : welcome()),
      h(
        "div.row",
        offset > 0 && button("← Newer", () => turnTo(offset - PAGE)),
        page.next_offset && button("Older →", () => turnTo(page.next_offset)),
      ),
    ]);
    [...lists.querySelectorAll("a")].find((link) => link.hash === focused)?.focus({ preventScroll: true });
  }

  const refresh = paced(() => load().catch(() => {}), 100); // A banner says that the server is away.

  function turnTo(place) {
    offset = place;
    scrollTo(0, 0);
    refresh();
  }

  every(2000, signal, refresh);
  await load();
  const start = h("a.primary", { href: "#/new" }, "Start a run");
  return h("div.narrow.stack", h("header.row", h("h1.grow", "Runs"), filter, start), lists);
}

const welcome = () => empty("No runs yet", h("p", "Start one here, or with ", h("code", "attractor run"), "."));
const section = (title, runs) => runs.length && h("section", h("h2", title), h("ul.card.runs", runs.map(row)));

function row(run) {
  const link = h(
    "a",
    { href: linkTo(run.id) },
    h("span.name", h("strong", run.name || "Unnamed pipeline"), h("code.muted", run.id)),
    run.questions ? badge("paused", "needs an answer") : badge(run.status),
    h("span.cost", dollars(run.cost_usd)),
    h("time.muted", { title: new Date(run.created * 1000).toLocaleString() }, ago(run.created)),
  );
  return h("li", link);
}
