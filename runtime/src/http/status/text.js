// Numbers, and whatever users wrote, as text in the page. Nothing here parses markup.

const $ = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Characters that are invisible, or that reorder their neighbours, could disguise one key as another.
const plain = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const short = (number) => compact.format(number < 10 ? number.toFixed(2) : number);
const whole = (number) => number.toLocaleString("en");
const moment = (time) => time.replace("T", " ").replace(/(\.\d{3})\d*Z/, "$1");
const code = (text) => element("code", "", plain(text ?? ""));
const tint = (number, tone) => element("span", number ? tone : "soft", whole(number));

function scaled(number, units) {
  const [size, unit] = units.findLast(([size]) => number >= size) ?? units[0];
  return `${Number((number / size).toPrecision(3))} ${unit}`;
}
const seconds = (time) => (time ? scaled(time, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"]]) : "0");
const bytes = (size) => scaled(size, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);

// Leaves alone what has not changed, so that a selection or the focus outlives a refresh.
function show(id, ...children) {
  const old = $(id).childNodes;
  const same = old.length === children.length && children.every((it, at) => it.isEqualNode(old[at]));
  if (!same) $(id).replaceChildren(...children);
}

// A column is its title, its class, and what makes a row's cell.
function table(id, rows, empty, columns) {
  if (!rows.length) return show(id, element("p", "empty", empty));
  const line = (tag, content) =>
    element("tr", "", ...columns.map((column) => element(tag, column[1], content(column))));
  const lines = rows.map((row) => line("td", (column) => column[2](row)));
  show(id, element("table", "", line("th", (column) => column[0]), ...lines));
}

function figures(id, items) {
  const figure = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  show(id, ...items.map(figure));
}
