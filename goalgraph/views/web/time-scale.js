// Where a moment lies on the timeline. An hour's wait for a person would squeeze the work into a sliver, so
// long stretches in which nothing worked are drawn short.

import { WORK } from "./timeline-rows.js";

const IDLE_SHARE = 0.15; // of the working time, for each such stretch

export function timeScale(rows, seconds) {
  const spans = rows.flatMap((row) => row.segments).filter(([kind]) => WORK.has(kind));
  spans.sort((a, b) => a[1] - b[1]);
  const gaps = [];
  let busyUntil = 0;
  for (const [, start, end] of [...spans, ["", seconds, seconds]]) {
    if (start > busyUntil) gaps.push([busyUntil, start]);
    busyUntil = Math.max(busyUntil, end);
  }
  const working = gaps.reduce((rest, [start, end]) => rest - (end - start), seconds);
  const drawn = Math.max(working * IDLE_SHARE, 1e-4);
  const breaks = gaps.filter(([start, end]) => end - start > Math.max(1, working));

  const shortened = (time) =>
    breaks.reduce((place, [start, end]) => {
      const passed = Math.max(0, Math.min(time, end) - start);
      return place - passed * (1 - drawn / (end - start));
    }, time);
  const whole = shortened(seconds) || 1;
  return {
    breaks,
    share: (time) => shortened(time) / whole,
    ticks: (most) => ticks(breaks, seconds, whole / most),
  };
}

function ticks(breaks, seconds, roughStep) {
  const unit = roughStep > 1800 ? 3600 : roughStep > 30 ? 60 : 1;
  const power = 10 ** Math.floor(Math.log10(roughStep / unit));
  const step = unit * power * [1, 2, 5, 10].find((factor) => unit * power * factor >= roughStep);
  const edges = [0, ...breaks.flat(), seconds];
  const marks = []; // each a time, and the start of its stretch
  for (let index = 0; index < edges.length; index += 2) {
    for (let time = edges[index]; time <= edges[index + 1]; time += step) marks.push([time, edges[index]]);
  }
  return marks;
}
