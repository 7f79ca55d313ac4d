// Pieces that the pages about operators' actions share.

import { h } from "./dom.js";
import { moment } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * A list from the control topic with the `view` that every page has. It says only when it is stale.
 * @param {any} listing
 */
export const withView = (listing) => ({
  ...listing,
  view: listing.stale ?? { state: "live", now: Date.now(), asOf: Date.now() },
});

/**
 * One thing that somebody did, as an item of a `.deeds` list.
 * @param {string} key
 * @param {Child} what
 * @param {{who: Child, at: number, reason: string}} row
 * @param {{more?: Child, buttons?: Child}} parts
 */
export const deed = (key, what, { who, at, reason }, { more, buttons } = {}) =>
  h(
    "li",
    { "data-key": key },
    h("p", {}, what),
    h("p", {}, h("small", {}, who, `, ${moment(at)} `), h("q", {}, reason)),
    more,
    buttons && h("div.buttons", {}, buttons),
  );

/** @param {string} text @param {string} label For those who do not see its row. @param {() => void} onclick */
export const rowButton = (text, label, onclick) => h("button.small", { onclick, "aria-label": label }, text);
