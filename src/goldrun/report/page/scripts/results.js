const STATUS_ICONS = ["!", "✕", "↻", "?", "~", "✓", "="];
const filterForm = document.getElementById("filters");

// Return each row's case index, and each case's worst status. The rows of a case are contiguous.
function groupRowsByCase(pair, caseName, status) {
  const caseIndex = new Uint32Array(pair.length), caseStatus = [];
  pair.forEach((_, row) => {
    if (!row || pair[row] !== pair[row - 1] || caseName[row] !== caseName[row - 1]) caseStatus.push(status[row]);
    caseIndex[row] = caseStatus.length - 1;
    caseStatus[caseIndex[row]] = Math.min(caseStatus[caseIndex[row]], status[row]);
  });
  return [caseIndex, caseStatus];
}

// Create the pair table and the result table. Return a function that renders both for the current URL.
function createTables({ pairs, rows, statuses, strings, dates, causes }) {
  const [pairStatus, model, target, caseCount, pairError, pairRatio, prepareTime, runTime, trend, runtime, faultyNode, offloaded] = pairs;
  const [status, pair, caseName, message, output, type, mismatches, maxAbs, relL2, rowRatio, cause] = rows;
  const [caseIndex, caseStatus] = groupRowsByCase(pair, caseName, status);
  // A text column's value is the string's rank in sorted order, so that every column sorts numerically.
  const collator = new Intl.Collator("en", { numeric: true }), stringRank = new Uint32Array(strings.length);
  const sortedIndices = strings.map((_, index) => index).sort((a, b) => collator.compare(strings[a], strings[b]));
  sortedIndices.forEach((index, rank) => (stringRank[index] = rank));
  const defineText = (title, getIndex, kind) => [title, (row) => stringRank[getIndex(row)], (rank) => strings[sortedIndices[rank]], kind];
  const defineNumber = (title, values, format) => [title, (row) => values[row], format, "numeric"];
  const defineChart = (title, createChart) => [title, (row) => row, (row) => createChart(trend[row], dates, statuses), "chart"];
  const defineStatus = (ranks) => ["status", (row) => ranks[row], (rank) => createElement(
    "span", { class: `badge ${statuses[rank]}` }, createElement("i", { "aria-hidden": "true" }, STATUS_ICONS[rank]), statuses[rank])];
  const pluralize = (count, noun) => `${noun}${count === 1 ? "" : "s"}`;
  const formatRowUnit = (matches) => {
    const count = new Set(matches.map((row) => caseIndex[row])).size;
    return ` ${pluralize(matches.length, "row")}, in ${formatInteger(count)} ${pluralize(count, "case")}`;
  };
  const hasTrends = trend.some((points) => points.length);

  const renderPairs = createTable("models", model.length, [
    defineStatus(pairStatus), defineText("model", (row) => model[row]), defineText("target", (row) => target[row]),
    defineNumber("cases", caseCount, formatInteger), defineNumber("rel L2", pairError, formatMetric),
    defineNumber("tolerance used", pairRatio, formatRatio), hasTrends && defineChart("error trend", createErrorChart),
    defineNumber("load time", prepareTime, formatDuration), defineNumber("run time", runTime, formatDuration),
    hasTrends && defineChart("run time trend", createTimeChart),
    offloaded.some((fraction) => fraction !== null) && defineNumber("offloaded", offloaded, formatRatio),
    faultyNode.some(Boolean) && defineText("faulty node", (row) => faultyNode[row]), defineText("runtime", (row) => runtime[row]),
  ].filter(Boolean));
  const renderRows = createTable("results", status.length, [
    defineStatus(status), defineText("model", (row) => model[pair[row]]), defineText("target", (row) => target[pair[row]]),
    defineText("case", (row) => caseName[row]), defineText("output", (row) => output[row]), defineText("type", (row) => type[row]),
    defineNumber("mismatches", mismatches, formatInteger), defineNumber("max abs", maxAbs, formatMetric),
    defineNumber("rel L2", relL2, formatMetric), defineNumber("tolerance used", rowRatio, formatRatio),
    defineText("message", (row) => message[row], "long"),
  ], formatRowUnit);

  const lowercaseStrings = strings.map((text) => text.toLowerCase());
  return () => {
    const state = getState();
    for (const field of filterForm.elements) if (field.name) field.value = state.get(field.name) ?? "";
    const [statusFilter, modelFilter, targetFilter, causeFilter] = ["status", "model", "target", "cause"].map((key) => state.get(key));
    const searchTerms = (state.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const termMasks = searchTerms.map((term) => lowercaseStrings.map((text) => text.includes(term)));
    const statusMask = statuses.map((name, rank) =>
      !statusFilter || name === statusFilter || (statusFilter === "red" && rank < FIRST_PASSING_RANK));
    const pairMask = model.map((_, index) =>
      (!modelFilter || strings[model[index]] === modelFilter) && (!targetFilter || strings[target[index]] === targetFilter));
    // The links in the page's header count whole cases, each under its worst status.
    const filtersByCase = state.has("whole");
    const matchingPairs = new Set();
    renderRows((row) => {
      const index = pair[row];
      const isMatch = statusMask[status[row]] && pairMask[index] && (!filtersByCase || statusMask[caseStatus[caseIndex[row]]])
        && (!causeFilter || String(cause[row]) === causeFilter)
        && termMasks.every((mask) => mask[model[index]] || mask[target[index]] || mask[faultyNode[index]] || mask[caseName[row]]
          || mask[output[row]] || mask[message[row]] || mask[causes[cause[row]]]);
      if (isMatch) matchingPairs.add(index);
      return isMatch;
    });
    renderPairs((index) => matchingPairs.has(index));
  };
}
