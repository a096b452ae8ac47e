const ROWS_PER_PAGE = { models: 20, results: 50 };

// Add a sortable, paginated table to element `id`. Return a function that renders the rows that
// match a predicate. Each column is [title, getValue(row), renderValue(value), kind].
function createTable(id, rowCount, columns, formatUnit) {
  const headers = columns.map(([title, , , kind], index) => {
    const button = createElement("button", { type: "button" }, title);
    button.onclick = () => {
      const direction = getState().get(`${id}-sort`) === `${index}d` ? "a" : "d";
      updateState({ [`${id}-sort`]: `${index}${direction}`, [`${id}-page`]: "", at: id });
    };
    return createElement("th", { scope: "col", class: kind === "numeric" ? kind : "" }, kind === "chart" ? title : button);
  });
  const body = createElement("tbody"), pageLabel = createElement("span", { class: "muted", "aria-live": "polite" });
  const [previousButton, nextButton] = ["Previous", "Next"].map((label) => createElement("button", { type: "button" }, label));
  const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...headers)), body);
  document.getElementById(id).append(
    createElement("div", { class: "scroll" }, table), createElement("div", { class: "pager" }, previousButton, nextButton, pageLabel));

  return (predicate) => {
    const matches = [];
    for (let row = 0; row < rowCount; row++) if (predicate(row)) matches.push(row);
    const unit = formatUnit ? formatUnit(matches) : "";
    const [, sortColumn, direction] = /^(\d+)([ad])$/.exec(getState().get(`${id}-sort`)) ?? [];
    const getSortValue = (columns[sortColumn] ?? columns[0])[1], sign = direction === "d" ? -1 : 1;
    const sortKeys = new Float64Array(rowCount);
    for (const row of matches) {
      const value = getSortValue(row);
      sortKeys[row] = value === null ? -1 : value < 0 ? Number.MAX_VALUE : value;
    }
    matches.sort((a, b) => sign * (sortKeys[a] - sortKeys[b]));
    headers.forEach((header, index) => header.setAttribute(
      "aria-sort", String(index) !== sortColumn ? "none" : direction === "d" ? "descending" : "ascending"));
    const pageSize = ROWS_PER_PAGE[id], lastPage = Math.max(0, Math.ceil(matches.length / pageSize) - 1);
    const page = Math.max(0, Math.min(lastPage, Math.floor(Number(getState().get(`${id}-page`)) || 0)));
    const rows = matches.slice(page * pageSize, (page + 1) * pageSize);
    body.replaceChildren(...rows.map((row) => createElement("tr", {}, ...columns.map(([, getValue, renderValue, kind]) => {
      const content = renderValue(getValue(row)), cell = createElement("td", kind === "numeric" ? { class: kind } : {}, content);
      if (typeof content === "string" && content.length > 24) cell.title = content;
      if (kind === "long" && content) cell.tabIndex = 0;
      return cell;
    }))));
    const range = `${formatInteger(page * pageSize + 1)} to ${formatInteger(page * pageSize + rows.length)}`;
    pageLabel.textContent = matches.length ? `${range} of ${formatInteger(matches.length)}${unit}` : "Nothing matches";
    [previousButton.disabled, nextButton.disabled] = [page === 0, page === lastPage];
    previousButton.onclick = () => updateState({ [`${id}-page`]: page - 1, at: id });
    nextButton.onclick = () => updateState({ [`${id}-page`]: page + 1, at: id });
  };
}
