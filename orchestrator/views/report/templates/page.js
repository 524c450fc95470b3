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
const STATUSES = ["done", "partial", "failed", "queued", "running", "blocked", "dropped"];
const [filter, found, more, all, matches, clear] =
  ["filter", "found", "more", "all", "matches", "clear"].map((id) => document.getElementById(id));
const intents = [...document.querySelectorAll(".intent")];
const places = new Map(); // for each row that was moved, a marker of where it belongs
let listing = {}; // what the list is narrowed to: a query or a reason's number, and how many rows are shown
let texts;

const plain = (text) => text.toLowerCase().replace(/[“”„«»]/g, '"').replace(/[‘’]/g, "'").replace(/\s+/g, " ").trim();

function textsOf(row) {
  const [label, about, status] = row.firstElementChild.children;
  const join = (parts) => plain(parts.map((part) => part.textContent).join(" | "));
  const line = [label, about, status];
  return { status: join([status]), line: join(line), text: join([...line, ...row.querySelectorAll(".sought")]) };
}

function asWholeWords(text) {
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const letter = "[\\p{N}\\p{sc=Latin}\\p{sc=Cyrillic}\\p{sc=Greek}]"; // some scripts put no space between words
  return new RegExp(`(?<!${letter})${escaped}(?!${letter})`, "u");
}

// The rows that have every word and quoted phrase. The exact phrase comes first, then whole words, then parts of words.
function search(query) {
  const terms = [...query.matchAll(/"([^"]*)("?)|[^ "]+/g)].map(([word, quoted, closed]) => ({
    words: (quoted ?? word).trim(),
    isStatus: STATUSES.includes(word),
    closed,
  }));
  const phrase = terms.map((term) => term.words).join(" ");
  const [exact, ...whole] = [phrase, ...terms.map((term) => term.words)].map(asWholeWords);
  const has = (row) => (term, index) => {
    // Beside other words a status may be mere text, as in "payment failed".
    if (term.isStatus) return row.status === term.words || (terms.length > 1 && exact.test(row.text));
    return term.closed ? whole[index].test(row.text) : row.text.includes(term.words);
  };
  const tests = [
    ({ line }) => exact.test(line),
    ({ text }) => exact.test(text),
    ({ text }) => text.includes(phrase),
    ({ text }) => whole.every((word) => word.test(text)),
    () => true,
  ];
  const ranks = tests.map(() => []);
  texts ??= intents.map(textsOf);
  texts.forEach((row, index) => {
    if (terms.every(has(row))) ranks[tests.findIndex((test) => test(row))].push(intents[index]);
  });
  return ranks.flat();
}

function applyFilter({ query = "", reason, shown = PAGE } = {}) {
  if (!filter) return;
  listing = { query, reason, shown };
  if (filter.value !== query) filter.value = query;
  places.forEach((place, row) => place.replaceWith(row));
  places.clear();
  const why = reason && document.querySelector(`a[data-reason="${reason}"]`)?.dataset.why;
  all.hidden = Boolean(why || plain(query));
  const rows = why ? intents.filter((row) => row.dataset.reason === reason) : all.hidden ? search(plain(query)) : [];
  for (const row of rows.slice(0, shown)) {
    places.set(row, document.createComment(""));
    row.replaceWith(places.get(row));
    found.append(row);
  }
  more.hidden = rows.length <= shown;
  clear.hidden = !all.hidden;
  const which = why ? ` ${why}` : rows.length > 1 ? ", the best match first" : "";
  const number = rows.length.toLocaleString("en");
  matches.textContent = all.hidden ? `Found ${number}${which}. The total is that of the whole task.` : "";
}

if (filter) {
  filter.hidden = intents.length <= 8;
  filter.addEventListener("input", () => applyFilter({ query: filter.value }));
  more.addEventListener("click", () => {
    const { shown } = listing;
    applyFilter({ ...listing, shown: shown + 2 * PAGE });
    focusOn(found.children[shown]);
  });
  clear.addEventListener("click", () => {
    applyFilter();
    focusOn(intents[0]);
  });
}

// The reader's place. It is kept in each entry of the history, so that Back, Forward and a reload return to it.

const folds = [...document.querySelectorAll("details")];
const REACH = 3; // in screens: a browser lays out a batch of its own accord only when it is nearer than this
let saving;
let held; // the place that was last scrolled to

// An element in a form that outlasts a reload: the nearest id, and its index under that.
function addressOf(element) {
  const owner = element?.closest("[id]");
  return owner && [owner.id, [...owner.querySelectorAll("*")].indexOf(element)];
}

function elementAt(address) {
  const owner = address && document.getElementById(address[0]);
  return owner?.querySelectorAll("*")[address[1]] ?? owner;
}

// A batch that is out of view has only a guessed height, so a place is kept by something small that is in view.
function landmark() {
  const inView = [0.5, 0.4, 0.6, 0.2, 0.8].map((share) => document.elementFromPoint(innerWidth / 2, innerHeight * share));
  const height = (element) => element.getBoundingClientRect().height;
  return inView.filter((element) => element?.closest("[id]")).sort((a, b) => height(a) - height(b))[0];
}

function savePlace() {
  clearTimeout(saving);
  const open = folds.flatMap((fold, index) => (fold.open ? [index] : []));
  const mark = landmark();
  const top = mark ? mark.getBoundingClientRect().top : -scrollY;
  history.replaceState({ listing, open, anchor: addressOf(mark), top, focus: addressOf(document.activeElement) }, "");
}

function restorePlace(place) {
  if (!place) return reveal(location.hash);
  applyFilter(place.listing);
  const open = new Set(place.open);
  folds.forEach((fold, index) => (fold.open = open.has(index)));
  scrollToElement(elementAt(place.anchor) ?? document.documentElement, place.top);
  focusOn(elementAt(place.focus));
}

// The batches around it are laid out now, or they would push it away as they took their true heights.
function scrollToElement(element, top) {
  const isNear = (batch) => {
    if (batch.closest("details:not([open]), [hidden]")) return false;
    const box = batch.getBoundingClientRect();
    return box.bottom > -REACH * innerHeight && box.top < (REACH + 1) * innerHeight;
  };
  let near = [...document.querySelectorAll(".batch")].filter((batch) => batch.contains(element));
  do {
    near.forEach((batch) => batch.classList.remove("batch"));
    scrollBy(0, element.getBoundingClientRect().top - top);
    near = [...document.querySelectorAll(".batch")].filter(isNear);
  } while (near.length);
  held = { element, top, scrollY };
}

// Batches that were left behind may yet go back to a guessed height, so the place is held until the reader moves.
new ResizeObserver(() => {
  if (held?.scrollY !== scrollY) return;
  scrollBy(0, held.element.getBoundingClientRect().top - held.top);
  held.scrollY = scrollY;
}).observe(document.body);
for (const kind of ["click", "input"]) addEventListener(kind, () => (held = null), { capture: true });

function focusOn(element) {
  if (element?.matches("section")) element.tabIndex = -1;
  (element?.matches(".intent") ? element.firstElementChild : element)?.focus({ preventScroll: true });
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.matches(".intent")) {
    if (!places.has(target)) applyFilter();
    target.closest(".rest")?.toggleAttribute("open", true);
    target.open = true;
  }
  scrollToElement(target, parseFloat(getComputedStyle(target).scrollMarginTop));
  focusOn(target);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link) return;
  savePlace();
  const href = link.getAttribute("href");
  if (!href.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", href);
  if (link.dataset.reason) applyFilter({ reason: link.dataset.reason });
  reveal(href);
  savePlace();
});
for (const kind of ["scroll", "input", "toggle", "click", "focusin"]) {
  const saveSoon = () => {
    clearTimeout(saving);
    saving = setTimeout(savePlace, 150);
  };
  addEventListener(kind, saveSoon, { capture: true, passive: true });
}

// After these events a browser may still jump to the address's section, or take the focus there.
function restoreTwice(place) {
  restorePlace(place);
  requestAnimationFrame(() => restorePlace(place));
}
addEventListener("popstate", (event) => restoreTwice(event.state));
history.scrollRestoration = "manual";
const placeAtLoad = history.state;
restorePlace(placeAtLoad);
if (location.hash) addEventListener("pageshow", () => restoreTwice(placeAtLoad), { once: true });

// Paper cannot be unfolded, so lists are printed whole unless they would run to many pages.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll(":is(section, #all) > .rest:not([open])")];
  const short = folded.filter((list) => list.dataset.count <= 100);
  short.forEach((list) => (list.open = true));
  addEventListener("afterprint", () => short.forEach((list) => (list.open = false)), { once: true });
});
