// Draws the report's charts, and lets its tables sort and filter. It never writes HTML.
"use strict";

async function drawPanels() {
  const theme = JSON.parse(document.getElementById("theme").textContent);
  const options = {
    config: { ...theme, legend: { disable: true } }, // the page has its own, which wraps
    mode: "vega-lite",
    renderer: "svg",
    ast: true, // interprets expressions, since the page's policy forbids eval
    logLevel: 1, // errors only: a layer without rows is no fault
    actions: false,
    defaultStyle: false,
    tooltip: { disableDefaultStyle: true },
  };
  const fitted = { width: "container", autosize: { type: "fit-x", contains: "padding" } };
  for (const panel of document.querySelectorAll(".panel")) {
    const spec = JSON.parse(panel.textContent);
    panel.style.minWidth = `${spec.usermeta?.least_width_px ?? 0}px`;
    await vegaEmbed(panel, { ...spec, ...fitted }, options).catch((error) => {
      panel.textContent = `This chart could not be drawn: ${error}`;
    });
    await new Promise((resolve) => setTimeout(resolve)); // the page can be read meanwhile
  }
}

const byWords = new Intl.Collator("en", { numeric: true }).compare;
const withoutCommas = (text) => text.replace(/(?<=\d),(?=\d{3})/g, "");

function sortRows(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const entries = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    const text = cell && !cell.matches(".reason") ? withoutCommas(cell.textContent) : "-";
    return { row, text, figure: parseFloat(text), isEmpty: text === "-" };
  });
  entries.sort((a, b) => a.isEmpty - b.isEmpty || sign * (a.figure - b.figure || byWords(a.text, b.text)));
  table.tBodies[0].append(...entries.map((entry) => entry.row));
}

// A row must have every word. NAME=VALUE must be the whole of that column, so that 16 does not find 160.
function filterRows(table, query) {
  const words = withoutCommas(query).toLowerCase().split(/\s+/).filter(Boolean);
  const names = [...table.tHead.rows[0].cells].map((heading) => heading.dataset.name.toLowerCase());
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const texts = [...row.cells].map((cell) => withoutCommas(cell.textContent).toLowerCase());
    const pairs = texts.map((text, column) => `${names[column]}=${text}`);
    row.hidden = !words.every((word) => pairs.includes(word) || texts.some((text) => text.includes(word)));
  }
  return words.length ? `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows` : "";
}

for (const box of document.querySelectorAll(".table")) {
  const [table, input, output] = ["table", "input", "output"].map((tag) => box.querySelector(tag));
  input.hidden = false;
  input.addEventListener("input", () => (output.textContent = filterRows(table, input.value)));
  for (const heading of table.tHead.rows[0].cells) {
    heading.addEventListener("click", () => sortRows(table, heading));
  }
}
drawPanels();
