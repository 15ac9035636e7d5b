// A swept-wing airliner of length 1, nose towards +X.
const shapeName = () => "commercial airplane";

const shapeDomain = () => [
  [0.038, 0.056, "fuselage radius"],
  [0.78, 1.02, "wingspan"],
  [22, 38, "sweep"],
  [0.05, 0.17, "wing position"],
  [0, 1, "engines"], // a pair under the wings; from 0.6, two pairs
];

// A tapered, swept surface from a root whose leading edge is at the origin, reaching along +Z.
function wing(chord, reach, sweep, taper) {
  const section = [[0, 0], [-0.15, 0.05], [-0.5, 0.05], [-1, 0], [-0.5, -0.035], [-0.15, -0.04]];
  const shift = [-reach * Math.tan((sweep * Math.PI) / 180), 0];
  return extrude(section.map(([x, y]) => [x * chord, y * chord]), reach, { taper, shift });
}

function shape([radius, span, sweep, position, engines]) {
  const profile = [[0, -0.5], [0.25, -0.49], [0.65, -0.36], [0.92, -0.24], [1, -0.15], [1, 0.34], [0.88, 0.41],
    [0.6, 0.46], [0.3, 0.49], [0, 0.5]];
  const round = transform(revolve(profile.map(([r, y]) => [r * radius, y]), { sides: 14 }), { rotate: [0, 0, -90] });
  // The tail sweeps up and the nose droops.
  const fuselage = deform(round, ([x, y, z]) =>
    [x, y + radius * (1.7 * Math.max(0, -0.15 - x) - 2 * Math.max(0, x - 0.36)), z]);

  const slope = Math.tan((sweep * Math.PI) / 180), root = -0.5 * radius;
  const pod = transform(cylinder(0.016, 0.08, { top: 0.021, sides: 12 }), { rotate: [0, 0, -90] });
  const pods = (engines < 0.6 ? [0.34] : [0.38, 0.66]).map((share) => {
    const out = (share * span) / 2;
    return move(pod, position - out * slope + 0.015, root + 0.09 * out - 0.026, out);
  });
  const main = transform(wing(0.19, span / 2, sweep, 0.22), { rotate: [-5, 0, 0], move: [position, root, 0] });
  const tail = transform(wing(0.1, 0.18 * span, sweep + 6, 0.35), { rotate: [-6, 0, 0], move: [-0.37, 0.5 * radius, 0] });
  const fin = transform(wing(0.15, 0.16, 43, 0.35), { rotate: [-90, 0, 0], move: [-0.3, 0.7 * radius, 0] });
  return [fuselage, fin, mirror([main, tail, pods], "z")];
}
