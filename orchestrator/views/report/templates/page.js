"use strict";
// Conveniences only: the page reads, and its parts open, without them.

const theme = document.getElementById("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
theme.hidden = false;
theme.ariaPressed = systemIsDark;
theme.addEventListener("click", () => {
  const dark = theme.ariaPressed !== "true";
  theme.ariaPressed = dark;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
});

const filter = document.getElementById("filter");
const intents = [...document.querySelectorAll(".intent")];
const rest = document.querySelector("#intents > .rest");
let summaries;

function applyFilter() {
  summaries ??= intents.map((row) =>
    [...row.firstElementChild.children].slice(0, 3).map((cell) => cell.textContent).join(" ").toLowerCase());
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  intents.forEach((row, index) => {
    row.hidden = !words.every((word) => summaries[index].includes(word));
  });
  const count = intents.filter((row) => !row.hidden).length;
  document.getElementById("matches").textContent =
    words.length ? `Showing ${count.toLocaleString("en")}. The total is still that of the whole task.` : "";
  if (rest) {
    rest.open = rest.firstElementChild.hidden = words.length > 0;
  }
}

if (intents.length > 8) {
  filter.hidden = false;
  filter.addEventListener("input", applyFilter);
}

function reveal(hash) {
  const row = document.getElementById(hash.slice(1));
  if (!row?.matches(".intent")) return;
  if (row.hidden) {
    filter.value = "";
    applyFilter();
  }
  if (rest?.contains(row)) rest.open = true;
  row.open = true;
  row.scrollIntoView();
  setTimeout(() => row.firstElementChild.focus()); // after the browser's own jump, which would take the focus away
}

addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link) reveal(link.getAttribute("href"));
});
reveal(location.hash);

// Paper cannot be unfolded, so lists are printed whole unless they would run to many pages.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("section > .rest:not([open])")];
  const short = folded.filter((list) => list.childElementCount <= 200);
  short.forEach((list) => (list.open = true));
  addEventListener("afterprint", () => short.forEach((list) => (list.open = false)), { once: true });
});
