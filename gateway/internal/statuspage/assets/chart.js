// @ts-check
// Draws the last minute of a few series as stacked areas.
import { svg } from "./dom.js";

export const SPAN = 60; // seconds

/** @typedef {{age: number, values: number[]}} Point  Its age is in seconds. */

/**
 * @param {Element} chart
 * @param {Point[]} points
 * @param {string[]} tones  A class for each series, from the bottom up.
 * @param {(n: number) => string} format
 * @param {number} base  Of the axis's round numbers: 2 for bytes, otherwise 10.
 */
export function drawChart(chart, points, tones, format, base) {
  const [left, top, right, bottom] = [66, 8, chart.clientWidth - 1, chart.clientHeight - 20];
  /** @param {Point} point @param {number} layers */
  const height = (point, layers) => point.values.slice(0, layers).reduce((a, b) => a + b, 0);
  const peak = Math.max(0, ...points.map((point) => height(point, tones.length))) || 1;
  const magnitude = base ** Math.floor(Math.log(peak) / Math.log(base));
  const ceiling = magnitude * ([1, 1.5, 2, 3, 4, 6, 8].find((step) => step * magnitude >= peak) ?? 10);
  /** @param {number} value */
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  /** @param {number} layers */
  const edge = (layers) => points.map((point) => `${right - (point.age / SPAN) * (right - left)},${y(height(point, layers))}`);

  chart.replaceChildren(
    ...[0, ceiling / 2, ceiling].flatMap((value) => [
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
    ]),
    svg("text", { x: left, y: bottom + 16 }, `${SPAN} s ago`),
    svg("text", { x: right, y: bottom + 16, "text-anchor": "end" }, "now"),
    // The lowest series is drawn last, so that it shows where those above it are zero.
    ...tones.flatMap((tone, i) => [
      svg("polyline", { class: tone, points: edge(i + 1).join(" ") }),
      svg("polygon", { class: tone, points: [...edge(i + 1), ...edge(i).reverse()].join(" ") }),
    ]).reverse(),
  );
}
