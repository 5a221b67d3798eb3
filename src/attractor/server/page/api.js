import { sleep } from "./pace.js";

export const ENDINGS = ["completed", "failed", "cancelled"];

export const token = {
  get: () => localStorage.getItem("attractor.token"),
  set: (value) => localStorage.setItem("attractor.token", value),
  forget: () => localStorage.removeItem("attractor.token"),
};

export const pathOf = (run) => `pipelines/${encodeURIComponent(run)}`;
export const linkTo = (run) => `#/runs/${encodeURIComponent(run)}`;

async function request(path, { headers, ...options } = {}) {
  const offline = document.getElementById("offline");
  const authorization = `Bearer ${token.get()?.replace(/[^!-~]/g, "?")}`;
  const response = await fetch(path, { ...options, headers: { ...headers, authorization } }).catch((error) => {
    if (options.signal?.aborted) throw error;
    offline.hidden = false;
    throw new Error("The server does not answer.");
  });
  offline.hidden = true;
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("refused"));
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const getText = async (path) => (await request(path)).text();
export const get = async (path, query) =>
  JSON.parse(await getText(query ? `${path}?${new URLSearchParams(query)}` : path));

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * Tells each of a run's events once, over lost connections, until it ends. EventSource cannot send a token.
 * A hidden tab lets go of its stream, since a browser has only six connections to a server for all its tabs.
 */
export async function follow(run, signal, tell) {
  let last = 0;
  let hiding;
  document.addEventListener("visibilitychange", () => document.hidden && hiding?.abort(), { signal });
  for (; !signal.aborted; await sleep(500)) {
    if (document.hidden) continue;
    hiding = new AbortController();
    try {
      const options = { signal: AbortSignal.any([signal, hiding.signal]), headers: { "Last-Event-ID": last } };
      const response = await request(`${pathOf(run)}/events`, options);
      for await (const event of eventsIn(response.body)) {
        last = event.id ?? last;
        tell(event);
        if (ENDINGS.some((ending) => event.event === `pipeline.${ending}`)) return;
      }
    } catch (error) {
      if (error.status < 500) return;
    }
  }
}

async function* eventsIn(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const { id, event, data } = Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s, 2)));
      if (data) yield { id: id && Number(id), event, data: JSON.parse(data) };
    }
  }
}
