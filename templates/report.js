// Sorts, filters and searches the two long tables. Without it they stand complete, worst first.
"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

// A cell's first number, or its text if it does not start with one. Null for a dash, which sorts last.
function sortKey(cell) {
  const text = cell.textContent.trim();
  const number = text.match(/^[<>]?(\d[\d,]*(\.\d+)?)(%|$)/);
  return text.startsWith("–") ? null : number ? Number(number[1].replaceAll(",", "")) : text;
}

function compare(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null);
  return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
}

// What a search looks at: the row itself, and not the neighbours folded away inside it.
function searchable(row) {
  const copy = row.cloneNode(true);
  copy.querySelector(".sides")?.remove();
  return [...copy.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
}

function explore(table) {
  const controls = [...document.querySelectorAll(`[data-table="${table.id}"]`)];
  const [search, output, selects] = [controls[0], controls.at(-1), controls.slice(1, -1)];
  const groups = [...table.tBodies];
  const sorted = table.createTBody();
  const rows = [...table.querySelectorAll("tbody tr:not(.group)")].map((element) => ({
    element,
    group: element.parentElement,
    values: { ...element.parentElement.dataset, ...element.dataset },
  }));

  function filter() {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) {
      const chosen = selects.every((select) => !select.value || row.values[select.name] === select.value);
      row.element.hidden = !(chosen && terms.every((term) => (row.text ??= searchable(row.element)).includes(term)));
    }
    for (const group of groups) group.hidden = !group.querySelector("tr:not(.group, [hidden])");
    const shown = rows.filter((row) => !row.element.hidden).length;
    output.value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    table.parentElement.scrollTop = 0;
  }

  // Ascending, then descending, then back in groups.
  function sort(head) {
    const order = { null: "ascending", ascending: "descending" }[head.getAttribute("aria-sort")];
    for (const other of head.parentElement.cells) other.removeAttribute("aria-sort");
    if (order) {
      head.setAttribute("aria-sort", order);
      const keyed = rows.map(({ element }) => [sortKey(element.cells[head.cellIndex]), element]);
      keyed.sort(([a], [b]) => compare(a, b, order === "ascending" ? 1 : -1));
      sorted.append(...keyed.map(([, element]) => element));
    } else {
      for (const row of rows) row.group.append(row.element);
    }
    filter();
  }

  for (const head of table.querySelectorAll("th[data-sort]")) {
    const button = document.createElement("button");
    button.append(...head.childNodes);
    button.addEventListener("click", () => sort(head));
    head.append(button);
  }
  for (const control of [search, ...selects]) control.addEventListener("input", filter);
  search.parentElement.hidden = false;
  filter();

  return (name, value) => {
    search.value = "";
    for (const select of selects) select.value = select.name === name ? value : "";
    filter();
    search.scrollIntoView();
  };
}

const [, showRows] = ["class-table", "row-table"].map((id) => document.getElementById(id)).map((t) => t && explore(t));
for (const link of showRows ? document.querySelectorAll("a[data-filter]") : []) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    showRows(link.dataset.filter, link.dataset.value);
  });
}
