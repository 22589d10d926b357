// From layouts to coordinates. Each group arrives laid out with boxes of one size; an unfolded step grows to
// hold its children's group, and the columns and rows around it move apart to make room.

const PADDING = 16;
const ARROW = 7;

/**
 * Returns boxes `{step, x, y, width, height, unfolded}`, parents first, and edges as SVG paths. The columns of a
 * tall graph are spread until it has the frame's `aspect`, which gives its edges room.
 */
export function arrange(state, aspect) {
  const picture = { boxes: new Map(), edges: [], width: 0, height: 0 };
  if (!state.groups.has(null)) return picture;
  const { gap } = state.run.box;
  const tight = measure(state, null, gap);
  const { columns, edges } = tight.group;
  const spare = edges.length ? (tight.height * aspect - tight.width) / (columns - 1) : 0;
  const top = measure(state, null, gap + Math.max(0, Math.min(spare, tight.height / 5)));
  place(state.run.box, top, 0, 0, picture);
  return { ...picture, width: top.width, height: top.height };
}

function measure(state, parent, gap) {
  const { box } = state.run;
  const group = state.groups.get(parent);
  const widths = new Array(group.columns).fill(box.width);
  const growth = new Map(); // a row's height in the layout -> the extra room below it
  const members = group.steps.map((step) => {
    if (!state.isUnfolded(step.id)) return { step, width: box.width, height: box.height };
    const inner = measure(state, step.id, box.gap);
    const [column, row] = step.place;
    const width = inner.width + 2 * PADDING;
    widths[column] = Math.max(widths[column], width);
    growth.set(row, Math.max(growth.get(row) ?? 0, inner.height + PADDING));
    return { step, inner, width, height: box.height + inner.height + PADDING };
  });
  const lefts = [0];
  for (const width of widths) lefts.push(lefts.at(-1) + width + gap);
  const grown = [...growth];
  const moved = (y) => grown.reduce((sum, [row, extra]) => (row < y ? sum + extra : sum), y);
  return { group, members, lefts, moved, gap, width: lefts.at(-1) - gap, height: moved(group.height) };
}

function place(box, { group, members, lefts, moved, gap }, left, top, picture) {
  for (const { step, inner, width, height } of members) {
    const x = left + lefts[step.place[0]];
    const y = top + moved(step.place[1]) - box.height / 2;
    picture.boxes.set(step.id, { step, x, y, width, height, unfolded: Boolean(inner) });
    if (inner) place(box, inner, x + PADDING, y + box.height, picture);
  }
  for (const [source, target, kind, lanes] of group.edges) {
    const [from, to] = [picture.boxes.get(source), picture.boxes.get(target)];
    let column = from.step.place[0];
    let y = from.y + box.height / 2;
    let line = `M${from.x + from.width} ${y}`;
    const heights = [...lanes.map((lane) => top + moved(lane)), to.y + box.height / 2];
    heights.forEach((nextY, index) => {
      column += 1;
      const start = left + lefts[column] - gap;
      const end = index < lanes.length ? start + gap : to.x - ARROW;
      const middle = (start + end) / 2;
      line += `H${start}C${middle} ${y} ${middle} ${nextY} ${end} ${nextY}`;
      y = nextY;
    });
    picture.edges.push({
      source,
      target,
      kind,
      line,
      head: `M${to.x - ARROW} ${y - 4}l${ARROW} 4l${-ARROW} 4z`,
    });
  }
}
