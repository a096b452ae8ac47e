function initializeTheme() {
  const style = document.documentElement.style, key = "goldrun-theme";
  // A browser may deny storage access to a page that is an email attachment.
  const tryStorage = (action) => { try { return action(localStorage); } catch { return null; } };
  style.colorScheme = tryStorage((storage) => storage.getItem(key)) ?? "";
  document.getElementById("theme").onclick = () => {
    const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
    tryStorage((storage) => storage.setItem(key, style.colorScheme));
  };
}

async function initializePage() {
  initializeTheme();
  document.querySelectorAll("canvas").forEach(drawImage);
  for (const button of document.querySelectorAll(".copy")) {
    button.onclick = () => {
      getSelection().selectAllChildren(button.previousElementSibling);
      // Unlike navigator.clipboard, this also works from a file or a plain http page.
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    };
  }
  filterForm.oninput = ({ target }) => applyFilters({ [target.name]: target.value }, target.tagName === "INPUT" ? target.name : "");
  filterForm.onsubmit = (event) => event.preventDefault();
  filterForm.onreset = () => applyFilters({ q: "", status: "", target: "", model: "", cause: "" });
  addEventListener("hashchange", navigateToFragment);
  addEventListener("click", handleLinkClick);

  const compressed = new Blob([decodeBase64(document.getElementById("tables").textContent)]).stream();
  renderTables = createTables(await new Response(compressed.pipeThrough(new DecompressionStream("deflate"))).json());
  navigateToFragment();
  document.body.dataset.ready = "true";
}

initializePage();
