// Light or dark: the system's choice until the reader makes one.

import { iconButton } from "./icons.js";

const KEY = "goalgraph-theme";
const root = document.documentElement;

function remembered(theme) {
  try {
    if (theme) localStorage.setItem(KEY, theme);
    return localStorage.getItem(KEY);
  } catch {
    return theme; // a sandboxed frame has no storage
  }
}

root.style.colorScheme = remembered() ?? "";

export function themeButton() {
  return iconButton("theme", "Switch between light and dark", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.style.colorScheme = remembered((root.style.colorScheme || system) === "dark" ? "light" : "dark");
  });
}
