// Applies the chosen theme. It runs before the page is drawn, so the other never flashes.
{
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

  addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    const theme = (root.dataset.theme || system()) === "dark" ? "light" : "dark";
    // Choosing the system's theme goes back to following the system.
    root.dataset.theme = theme === system() ? "" : theme;
    localStorage.setItem("billet-theme", root.dataset.theme);
  });

  root.dataset.theme = localStorage.getItem("billet-theme") ?? "";
}
