// @ts-check
// Builds elements and formats numbers. Strings become text nodes, never markup.

/** @param {string} id @returns {HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} classes @param {...(Node|string)} children @returns {HTMLElement} */
export function html(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, string|number>} attributes @param {string} [text] @returns {SVGElement} */
export function svg(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(text);
  return element;
}

/**
 * Replaces only the children that differ, so that selected text stays selected.
 * @param {Element} parent @param {Element[]} children
 */
export function update(parent, children) {
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
}

/** @param {number} n @returns {string} */
export const number = (n) => (n >= 100 ? Math.round(n) : Number(n.toPrecision(2))).toLocaleString("en");

/** @param {number} n @param {string} noun @returns {string} */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n @returns {string} */
export function bytes(n) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${number(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number} seconds @returns {string} */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
  const [size, name] = units.find(([size]) => seconds >= size) ?? [1e-6, "µs"];
  return `${number(seconds / size)} ${name}`;
}
