// The URL fragment holds the page's state. Its key `at` is the id of the element to scroll to.
const TABLE_IDS = ["models", "results"];
const getState = () => new URLSearchParams(location.hash.slice(1));
let renderTables = () => {}, lastEditedField = "";

// Apply `changes` as a new browser history entry. Consecutive edits of one field share an entry.
function updateState(changes, editedField = "") {
  const state = getState();
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  if (String(state) !== String(getState())) {
    history[editedField && editedField === lastEditedField ? "replaceState" : "pushState"](null, "", `#${state}`);
  }
  lastEditedField = editedField;
  renderTables();
}

function navigateToFragment() {
  lastEditedField = "";
  renderTables();
  const element = document.getElementById(getState().get("at") ?? (getState().size ? "results" : ""));
  history.scrollRestoration = element ? "manual" : "auto";
  if (!element) return;
  if (element.tagName === "DETAILS") element.open = true;
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

// Follow a link within the page. A link that has only `at` keeps the current filters.
function handleLinkClick(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const linkState = new URLSearchParams(link.hash.slice(1));
  const clearedEntries = linkState.size > 1 ? [...getState().keys()].map((key) => [key, ""]) : [];
  event.preventDefault();
  updateState(Object.fromEntries([...clearedEntries, ...linkState]));
  navigateToFragment();
}

function applyFilters(changes, editedField) {
  const at = TABLE_IDS.includes(getState().get("at")) ? getState().get("at") : "results";
  updateState({ ...changes, at, whole: "", "models-page": "", "results-page": "" }, editedField);
}
