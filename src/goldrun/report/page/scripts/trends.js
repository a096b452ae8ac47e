// A point is [run index, status rank, tolerance ratio, seconds]. A run has the same x in every chart.
const TREND = { width: 120, top: 4, bottom: 30, minExponent: -4, maxExponent: 2 };

// Return an SVG chart of element `field` of each point. `normalize` maps a value to 0..1.
function createTrendChart(points, dates, statuses, { field, format, normalize, limit }) {
  if (!points.length) return "";
  const computeX = (run) => 4 + (run * (TREND.width - 8)) / (dates.length - 1);
  const computeY = (value) => TREND.bottom - normalize(value) * (TREND.bottom - TREND.top);
  const markers = [], pathCommands = [];
  let lastMeasuredRun = null;
  for (const point of points) {
    const [run, rank] = point, value = point[field], x = computeX(run);
    const isMeasured = value !== null && value >= 0, status = statuses[rank];
    const title = createElement("title", {}, `${dates[run]}: ${status} ${isMeasured ? format(value) : ""}`);
    if (isMeasured) {
      pathCommands.push(`${lastMeasuredRun === run - 1 ? "L" : "M"}${x} ${computeY(value)}`);
      lastMeasuredRun = run;
      const radius = rank < FIRST_PASSING_RANK ? 2.5 : 1.5;
      markers.push(createElement("circle", { cx: x, cy: computeY(value), r: radius, class: `mark ${status}` }, title));
    } else if (limit) {
      const cross = `M${x - 2.5} ${TREND.top - 2.5}l5 5m0 -5l-5 5`;
      markers.push(createElement("path", { d: cross, class: `cross ${status}` }, title));
    }
  }
  const children = [createElement("path", { class: "series", d: pathCommands.join("") }), ...markers];
  if (limit) children.unshift(createElement("path", { class: "limit", d: `M0 ${computeY(limit)}H${TREND.width}` }));
  const label = markers.map((marker) => marker.textContent).slice(-3).join("; ");
  return createElement("svg", { width: TREND.width, height: 34, role: "img", "aria-label": label }, ...children);
}

function createErrorChart(points, dates, statuses) {
  const { minExponent: low, maxExponent: high } = TREND;
  const normalize = (value) => (Math.min(high, Math.max(low, Math.log10(value))) - low) / (high - low);
  return createTrendChart(points, dates, statuses, { field: 2, format: formatRatio, normalize, limit: 1 });
}

function createTimeChart(points, dates, statuses) {
  const maxSeconds = Math.max(...points.map((point) => point[3] ?? 0)) || 1;
  return createTrendChart(points, dates, statuses, { field: 3, format: formatDuration, normalize: (value) => value / maxSeconds });
}
