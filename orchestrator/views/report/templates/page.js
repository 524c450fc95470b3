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

// The filter. The best matches are moved out of the whole list, a page at a time, and put back afterwards.

const PAGE = 50;
const [filter, found, more, all, matches] =
  ["filter", "found", "more", "all", "matches"].map((id) => document.getElementById(id));
const intents = [...document.querySelectorAll(".intent")];
const places = new Map(); // for each row that was moved, a marker of where it belongs
let shown = PAGE;
let texts;

const plain = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();

function textsOf(row) {
  const [label, about, status] = row.firstElementChild.children;
  const join = (parts) => plain(parts.map((part) => part.textContent).join(" | "));
  return [join([label, about, status]), join([label, about, status, ...row.querySelectorAll(".sought")])];
}

function asWholeWords(text) {
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`, "u");
}

// The rows that have every word. The exact phrase comes first, then whole words, then parts of words.
function search(query) {
  const reason = query.match(/\breason:(\d+)/);
  const phrase = plain(query.replace(/\breason:\d+/, ""));
  const words = phrase.split(" ");
  const [exact, ...whole] = [phrase, ...words].map(asWholeWords);
  const tests = [
    ([line]) => exact.test(line),
    ([, text]) => exact.test(text),
    ([, text]) => text.includes(phrase),
    ([, text]) => whole.every((word) => word.test(text)),
    () => true,
  ];
  const ranks = tests.map(() => []);
  texts ??= intents.map(textsOf);
  intents.forEach((row, index) => {
    if (reason && row.dataset.reason !== reason[1]) return;
    if (!words.every((word) => texts[index][1].includes(word))) return;
    ranks[phrase ? tests.findIndex((test) => test(texts[index])) : 0].push(row);
  });
  return ranks.flat();
}

function applyFilter(query = "", count = PAGE) {
  if (!filter) return;
  if (filter.value !== query) filter.value = query;
  shown = count;
  places.forEach((place, row) => place.replaceWith(row));
  places.clear();
  all.hidden = plain(query) !== "";
  const rows = all.hidden ? search(plain(query)) : [];
  for (const row of rows.slice(0, shown)) {
    places.set(row, document.createComment(""));
    row.replaceWith(places.get(row));
    found.append(row);
  }
  more.hidden = rows.length <= shown;
  const number = rows.length.toLocaleString("en");
  matches.textContent = all.hidden ? `Found ${number}, the best match first. The total is that of the whole task.` : "";
}

if (filter) {
  filter.hidden = intents.length <= 8;
  filter.addEventListener("input", () => applyFilter(filter.value));
  more.addEventListener("click", () => applyFilter(filter.value, shown + 2 * PAGE));
}

// The reader's place. It is kept in each entry of the history, so that Back, Forward and a reload return to it.

const folds = [...document.querySelectorAll("details")];
let saving;

function savePlace() {
  clearTimeout(saving);
  const open = folds.flatMap((fold, index) => (fold.open ? [index] : []));
  // A batch that is out of view has only a guessed height, so a place among rows is kept by the row.
  const row = document.elementFromPoint(innerWidth / 2, innerHeight / 2)?.closest(".intent");
  const anchor = row && [row.id, row.getBoundingClientRect().top];
  history.replaceState({ query: filter?.value, shown, open, top: scrollY, anchor }, "");
}

function restorePlace(place) {
  if (!place) return reveal(location.hash);
  applyFilter(place.query, place.shown);
  const open = new Set(place.open);
  folds.forEach((fold, index) => (fold.open = open.has(index)));
  const row = place.anchor && document.getElementById(place.anchor[0]);
  if (row) {
    scrollToElement(row);
    scrollBy(0, row.getBoundingClientRect().top - place.anchor[1]);
  } else {
    scrollTo(0, place.top);
  }
}

function scrollToElement(element) {
  element.closest(".batch")?.classList.remove("batch"); // Firefox cannot scroll into one that is not laid out
  element.scrollIntoView();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  const isIntent = target.matches(".intent");
  if (isIntent) {
    if (!places.has(target)) applyFilter();
    target.closest(".rest")?.toggleAttribute("open", true);
    target.open = true;
  } else {
    target.tabIndex = -1;
  }
  scrollToElement(target);
  (isIntent ? target.firstElementChild : target).focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link) return;
  savePlace();
  const href = link.getAttribute("href");
  if (!href.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", href);
  if (link.dataset.filter) {
    filter.hidden = false;
    applyFilter(link.dataset.filter);
  }
  reveal(href);
  savePlace();
});
for (const kind of ["scroll", "input", "toggle", "click"]) {
  const saveSoon = () => {
    clearTimeout(saving);
    saving = setTimeout(savePlace, 150);
  };
  addEventListener(kind, saveSoon, { capture: true, passive: true });
}
addEventListener("popstate", (event) => restorePlace(event.state));
history.scrollRestoration = "manual";
const placeAtLoad = history.state;
restorePlace(placeAtLoad);
if (placeAtLoad && location.hash) {
  // After a reload Firefox jumps to the address's section, as late as the end of the load.
  addEventListener("pageshow", () => requestAnimationFrame(() => restorePlace(placeAtLoad)), { once: true });
}

// Paper cannot be unfolded, so lists are printed whole unless they would run to many pages.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll(":is(section, #all) > .rest:not([open])")];
  const short = folded.filter((list) => list.dataset.count <= 100);
  short.forEach((list) => (list.open = true));
  addEventListener("afterprint", () => short.forEach((list) => (list.open = false)), { once: true });
});
