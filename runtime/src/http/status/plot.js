// Lines over the last two minutes.

const SPAN = 120;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A round step, four of which reach `most`.
function stepFor(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  return power * [1, 2, 2.5, 5, 10].find((factor) => 4 * factor * power >= most);
}

// Each series is a field of the points, and a class. The axis reaches at least `least`.
function plot(id, points, series, format, least) {
  const [left, right, top, bottom] = [52, $(id).clientWidth - 4, 8, 168];
  const now = points.at(-1)?.time;
  // A page that has just opened shows a shorter span, rather than a speck.
  const span = [20, 60].find((span) => !(now - points[0]?.time > span)) ?? SPAN;
  const values = points.flatMap((point) => series.map(([name]) => point[name] ?? 0));
  const step = stepFor(Math.max(least, ...values));
  const x = (age) => right - (age / span) * (right - left);
  const y = (value) => bottom - (value / (4 * step)) * (bottom - top);

  const svg = shape("svg", { role: "img", "aria-label": `Plot of ${id}` });
  for (const tick of [0, 1, 2, 3, 4]) {
    const [level, age] = [y(tick * step), (tick * span) / 4];
    svg.append(
      shape("line", { x1: left, x2: right, y1: level, y2: level }),
      shape("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, format(tick * step)),
      shape("text", { x: x(age), y: bottom + 17, "text-anchor": tick ? "middle" : "end" }, tick ? `−${age} s` : "now"),
    );
  }
  for (const [name, tone] of series.toReversed()) {
    // Where nothing was measured, the line breaks.
    const moves = points.map((point, at) => {
      if (point[name] == null) return "";
      const place = `${x(now - point.time).toFixed(1)} ${y(point[name]).toFixed(1)}`;
      return points[at - 1]?.[name] == null ? `M${place}h0` : `L${place}`;
    });
    svg.append(shape("path", { class: tone, d: moves.join("") }));
  }
  const legend = series.map(([name, tone]) => {
    const value = points.at(-1)?.[name];
    return element("span", tone, `${name} ${value == null ? "–" : format(value)}`);
  });
  show(id, svg, element("figcaption", "", ...legend));
}
