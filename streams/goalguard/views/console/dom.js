// Builds and updates elements. Text only ever becomes a text node, so nothing that a user wrote is parsed as HTML.

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | Function>} Attributes */

const SVG_TAGS = new Set(["svg", "path", "line", "rect", "circle", "title"]);
const HANDLERS = ["onclick", "oninput", "onsubmit"];
// These set the writing direction, so one in a label or a reason could reverse the rest of its line.
const DIRECTIONS = /\p{Bidi_Control}/gu;

/** @param {Child} child */
const undirected = (child) => (typeof child === "string" ? child.replace(DIRECTIONS, "") : child);

/**
 * @param {string} name A tag with its classes, such as `td.number`.
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {any}
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const each of classes.filter(Boolean)) element.classList.add(each);
  for (const [key, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(key)) element[key] = value;
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : String(value));
  }
  const shown = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  element.append(...shown.map(undirected));
  return element;
}

/**
 * Changes only what differs, so focus, selection and typed text survive a refresh.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, h("div", {}, children));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {any} old @param {any} fresh */
function reconcile(old, fresh) {
  /** @type {Map<string, any[]>} */
  const spare = new Map();
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  for (const node of old.childNodes) spare.set(kind(node), [...(spare.get(kind(node)) ?? []), node]);
  const wanted = [...fresh.childNodes].map((node) => patch(spare.get(kind(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

/** @param {any} old @param {any} fresh */
function patch(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  // A filter shows what the address says, also after Back. An attribute alone does not change one that has been used.
  if (old.type === "search" && old.value.trim() !== fresh.value.trim()) old.value = fresh.value;
  const chosen = fresh.nodeName === "SELECT" && fresh.value;
  reconcile(old, fresh);
  if (chosen !== false && old.value !== chosen) old.value = chosen;
  return old;
}
