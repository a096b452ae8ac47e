"use strict";
const FIRST_PASSING_RANK = 4;
const SVG_TAGS = ["svg", "polyline", "circle", "path", "title"];
const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const formatInteger = (value) => (value === null ? "" : value.toLocaleString("en"));

// Create an element. String children become text nodes, so that names cannot inject HTML.
function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Format a metric. A negative value encodes infinity.
function formatMetric(value) {
  if (value === null) return "";
  if (value < 0) return "∞";
  return value && (value < 1e-3 || value >= 1e6) ? value.toExponential(2) : String(value);
}

function formatRatio(value) {
  if (value === null || value < 0) return formatMetric(value);
  if (value > 1) return `${formatMetric(value)}×`;
  return value && value < 0.01 ? "<1%" : `${Math.round(value * 100)}%`;
}

function formatDuration(seconds) {
  if (seconds === null) return "";
  return seconds < 1 ? `${Number((seconds * 1000).toPrecision(3))} ms` : `${seconds} s`;
}
