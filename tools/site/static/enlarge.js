// Makes each figure a button that opens it in a dialog. Escape, the Close button or a click closes it.
document.addEventListener("DOMContentLoaded", () => {
  const dialog = document.createElement("dialog");
  dialog.className = "enlarged";
  dialog.setAttribute("aria-label", "Enlarged figure");
  // The frame takes the focus, so that the arrow keys scroll a figure that is wider than the screen.
  dialog.innerHTML = '<button type="button">Close</button><div tabindex="0" autofocus></div>';
  dialog.addEventListener("click", () => dialog.close());
  // Sphinx would take Escape for its search.
  dialog.addEventListener("keydown", (event) => event.stopPropagation());
  document.body.append(dialog);

  for (const figure of document.querySelectorAll("article img")) {
    if (figure.closest("a")) continue;
    const button = document.createElement("button");
    button.type = "button";
    button.className = "enlarge";
    button.title = "Enlarge this figure";
    figure.replaceWith(button);
    button.append(figure);
    button.addEventListener("click", () => {
      const copy = figure.cloneNode();
      copy.style.setProperty("--width", figure.naturalWidth);
      copy.style.setProperty("--height", figure.naturalHeight);
      dialog.querySelector("div").replaceChildren(copy);
      dialog.showModal();
    });
  }
});
