import { button, count, empty, fold, h } from "./dom.js";

const LINES_AT_ONCE = 1000;
const FILES_AT_ONCE = 200;
const FILES_OPEN = 8;
const LOOKS = { "+": "ins", "-": "del", "@": "span.hunk" };

export function diffView({ diff, truncated }) {
  const files = diff.split(/(?:^|\n)diff --git /).slice(1);
  if (!files.length) return empty("No files changed");
  return [
    truncated && h("p.notice", "This is only the beginning. For all of it, use attractor diff."),
    some(files, FILES_AT_ONCE, "file", (text, index) => file(text, index < FILES_OPEN)),
  ];
}

function file(text, open) {
  const lines = text.replace(/\n$/, "").split("\n");
  const start = lines.findIndex((line) => line.startsWith("@@") || line === "GIT binary patch");
  const body = start < 0 ? lines.slice(1) : lines[start].startsWith("@@") ? lines.slice(start) : ["A binary file"];
  const tally = (mark) => body.filter((line) => line[0] === mark).length;
  const name = h("code.grow", lines[0].replace(/^.* "?b\/|"$/g, ""));
  const draw = (line) => h(LOOKS[line[0]] ?? "span", line.slice(0, 2000) + (line.length > 2000 ? "…" : ""));
  const summary = [name, h("span.good", `+${tally("+")}`), h("span.bad", `−${tally("-")}`)];
  return h(
    "div.file",
    fold(summary, () => h("pre.diff", some(body, LINES_AT_ONCE, "line", draw)), open),
  );
}

/** The first few, and a button for the next. */
function some(items, most, noun, draw, from = 0) {
  const left = items.length - from - most;
  const more = ({ target }) => target.replaceWith(...some(items, most, noun, draw, from + most));
  const drawn = items.slice(from, from + most).map((item, index) => draw(item, from + index));
  return left > 0 ? [...drawn, button(`Show more (${count(left, noun)} left)`, more)] : drawn;
}
