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

// What a search looks at: a row's own text, label and id, and not its reason or the neighbours folded away inside it.
function searchable(row) {
  const parts = row.querySelectorAll("td > q:not(.muted), [data-search]");
  return plain([...parts].map((part) => part.textContent.replaceAll("\u200e", "")).join(" "));
}

// A phone types curly apostrophes and quotation marks, and a text may hold either kind.
function plain(text) {
  return text.normalize("NFKC").toLowerCase().replace(/[‘’ʼ]/g, "'").replace(/[“”]/g, '"');
}

function counted(number, [one, several]) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : several}`;
}

function explore(form) {
  const table = document.getElementById(form.dataset.table);
  const [output, selects] = [form.querySelector("output"), [...form.querySelectorAll("select")]];
  const groups = [...table.tBodies];
  const sorted = table.createTBody();
  const rows = [...table.querySelectorAll("tbody tr:not(.group)")].map((element) => ({
    element,
    group: element.parentElement,
    selections: (element.dataset.in ?? element.parentElement.dataset.in).split(" "),
  }));

  // Printing shows every row, so each heading keeps its full count for paper.
  for (const heading of table.querySelectorAll("[data-count]")) {
    heading.after(Object.assign(document.createElement("span"), { className: "full-count", textContent: heading.textContent }));
    heading.classList.add("filtered-count");
  }

  function filter() {
    const terms = plain(form.elements.search.value).split(/\s+/).filter(Boolean);
    const used = selects.filter((select) => select.value);
    for (const row of rows) {
      const chosen = used.every((select) => row.selections.includes(select.value));
      row.element.hidden = !(chosen && terms.every((term) => (row.text ??= searchable(row.element)).includes(term)));
    }
    table.classList.toggle("filtered", used.length + terms.length > 0);
    for (const group of groups) {
      const left = group.querySelectorAll("tr:not(.group, [hidden])").length;
      const heading = group.querySelector("[data-count]");
      heading.textContent = counted(left, heading.dataset.count.split(","));
      group.hidden = !left;
    }
    // One selection knows its rows in the whole file. Of anything narrower, the page knows only those that it lists.
    const whole = used.length === 1 && !terms.length && used[0].selectedOptions[0].dataset.rows;
    const shown = rows.filter((row) => !row.element.hidden).length;
    const listed = `${shown.toLocaleString("en")} of the ${rows.length.toLocaleString("en")} listed`;
    output.value = whole || (shown ? listed : "Nothing listed matches");
    table.parentElement.scrollTop = 0;
  }

  function show(filters = {}) {
    for (const control of [form.elements.search, ...selects]) control.value = filters[control.name] ?? "";
    filter();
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
  // Each place in the browser's history keeps its own filters, so that Back brings them back.
  function remember() {
    history.replaceState({ ...history.state, [table.id]: Object.fromEntries(new FormData(form)) }, "");
  }

  form.addEventListener("input", () => {
    filter();
    remember();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    show();
    remember();
  });
  // A plain link within the page starts a place without any, and leaves the filters as they are.
  function restore() {
    if (history.state?.[table.id]) show(history.state[table.id]);
    else remember();
  }
  for (const moment of ["pageshow", "popstate"]) addEventListener(moment, restore);
  form.hidden = false;
  filter();
  return { form, table, show };
}

const rows = [...document.forms].map(explore).find(({ table }) => table.id === "row-table");
let origin = null;
for (const link of rows ? document.querySelectorAll("a[data-selection]") : []) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const option = rows.form.querySelector(`option[value="${link.dataset.selection}"]`);
    const filters = { [option.parentElement.name]: option.value };
    origin = { link, place: location.href };
    history.pushState({ ...history.state, "row-table": filters }, "", "#rows");
    rows.show(filters);
    rows.form.scrollIntoView();
    rows.table.parentElement.focus({ preventScroll: true });
  });
}
addEventListener("popstate", () => origin?.place === location.href && origin.link.focus({ preventScroll: true }));
