// Chooses the view that the address names. A view gives its elements, and stops its work when `signal` aborts.

import { token } from "./api.js";
import { empty, field, fill, form, h, problem } from "./dom.js";
import { editorView } from "./editor.js";
import { listView } from "./list.js";
import { runView } from "./run.js";

const main = document.querySelector("main");
const root = document.documentElement;
let leaving = new AbortController();

async function show(wasRefused = false) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  document.querySelector("dialog")?.close();
  document.title = "Attractor";
  let view;
  try {
    takeToken();
    root.toggleAttribute("data-signed-in", Boolean(token.get()));
    view = token.get() ? await chosenView(signal) : signInView(wasRefused);
  } catch (error) {
    view = empty("This cannot be shown", h("p", error.message), h("a", { href: "#/" }, "Back to the runs"));
  }
  if (signal.aborted) return;
  fill(main, view);
  for (const link of document.querySelectorAll("a.inside")) {
    link.ariaCurrent = link.hash === (location.hash || "#/") ? "page" : null;
  }
  scrollTo(0, 0);
  (main.querySelector(".sign-in input") ?? main).focus({ preventScroll: true });
}

function takeToken() {
  const [, given] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!given) return;
  history.replaceState(null, "", "#/");
  token.set(decodeURIComponent(given));
}

function chosenView(signal) {
  const [, place, run] = location.hash.split("/").map(decodeURIComponent);
  if (place === "new") return editorView(run, signal);
  return place === "runs" && run ? runView(run, signal) : listView(signal);
}

function signInView(wasRefused) {
  const send = (given) => {
    token.set(given.token.trim().replace(/^.*#token=/, ""));
    return show();
  };
  return form(
    "card.sign-in",
    send,
    h("h1", "Sign in"),
    h("p.muted", "Open the link that ", h("code", "attractor serve"), " printed, or give its token here."),
    field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    wasRefused && problem("The server did not accept that token."),
    h("button.primary", "Sign in"),
  );
}

function signOut(wasRefused) {
  token.forget();
  show(wasRefused);
}

document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("attractor.theme", (root.dataset.theme = isDark ? "light" : "dark"));
});
document.getElementById("sign-out").addEventListener("click", () => signOut(false));
addEventListener("refused", () => signOut(true));
addEventListener("hashchange", () => show());
root.dataset.theme = localStorage.getItem("attractor.theme") ?? "";
show();
