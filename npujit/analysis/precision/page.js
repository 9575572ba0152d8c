// A click on a column's title sorts by it: descending, ascending, then in the first order again.
for (const table of document.querySelectorAll(".npujit-report table:not([data-sorts])")) {
  table.dataset.sorts = "";
  const titles = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows];
  const special = { inf: Infinity, nan: -Infinity };
  const key = ({ dataset: { value }, textContent }) =>
    value === undefined ? textContent : (special[value] ?? Number(value));

  titles.forEach((title, column) => {
    title.addEventListener("click", () => {
      const next = { descending: "ascending", ascending: "none" };
      const order = next[title.getAttribute("aria-sort")] ?? "descending";
      titles.forEach((each) => each.setAttribute("aria-sort", each === title ? order : "none"));
      const sign = { descending: -1, ascending: 1, none: 0 }[order];
      const compare = (...pair) => {
        const [a, b] = pair.map((row) => key(row.cells[column]));
        return sign * ((a > b) - (a < b));
      };
      table.tBodies[0].append(...[...rows].sort(compare));
    });
  });
}

// Where the browser allows no clipboard, the text is left selected.
for (const button of document.querySelectorAll(".npujit-report .copy")) {
  button.onclick = () => {
    const code = button.closest(".snippet").querySelector("pre");
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent).then(() => (button.textContent = "Copied"));
  };
}
