document.addEventListener("click", async ({ target: button }) => {
  const { copy, save, pdf } = button.dataset;
  if (copy) {
    const label = button.textContent;
    try {
      await navigator.clipboard.writeText(copy);
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused";
    }
    button.disabled = true;
    setTimeout(() => Object.assign(button, { textContent: label, disabled: false }), 1200);
  } else if (save) {
    const svg = new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
    const href = pdf ? `data:application/pdf;base64,${pdf}` : `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
    Object.assign(document.createElement("a"), { href, download: save }).click();
  }
});
