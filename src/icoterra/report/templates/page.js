function decompressBase64(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

function listenToAll(selector, eventType, listener) {
  for (const element of document.querySelectorAll(selector)) {
    element.addEventListener(eventType, (event) => listener(element, event));
  }
}

// MLflow embeds the page with sandbox="allow-scripts", which blocks downloads and navigation to a fragment.
const isSandboxed = window.top !== window && window.origin === "null";
document.body.classList.toggle("sandboxed", isSandboxed);

if (isSandboxed) {
  listenToAll("a[href^='#']", "click", (link, event) => {
    event.preventDefault();
    history.replaceState({ scrollY }, "");
    history.pushState({}, "");
    document.getElementById(decodeURIComponent(link.hash.slice(1))).scrollIntoView();
    history.replaceState({ scrollY }, "");
  });
  window.addEventListener("popstate", ({ state }) => window.scrollTo(0, state?.scrollY ?? 0));
}

listenToAll("button[data-file]", "click", async (button) => {
  const { file, content } = button.dataset;
  const href = content
    ? URL.createObjectURL(new Blob([await decompressBase64(content)], { type: "application/octet-stream" }))
    : button.closest("figure").querySelector("img").src;
  Object.assign(document.createElement("a"), { href, download: file }).click();
});

// The sandbox blocks navigator.clipboard too, but not the copy command.
listenToAll("button.copy", "click", async (button) => {
  const { content } = button.closest("figure").querySelector("[data-file$='.csv']").dataset;
  const csv = new TextDecoder().decode(await decompressBase64(content));
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", csv);
    event.preventDefault();
  };
  button.textContent = document.execCommand("copy") ? "Copied" : "The browser refused to copy";
  document.oncopy = null;
});
listenToAll("button.copy", "blur", (button) => (button.textContent = "Copy numbers"));

// A figure that was reduced to the screen's width is enlarged around the point of a click.
listenToAll(".scroll img", "click", (image, event) => {
  const xFraction = event.offsetX / image.clientWidth;
  const container = image.parentElement;
  container.classList.toggle("enlarged");
  container.scrollLeft = xFraction * container.scrollWidth - container.clientWidth / 2;
});
