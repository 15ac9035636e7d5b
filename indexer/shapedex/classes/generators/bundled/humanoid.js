// A fuzzy humanoid about 1.75 tall, facing +Z: eleven parts with four features each. The chest is upright and
// every limb is posed freely. Left and right share their sizes, by taking the mean of the two.
const shapeName = () => "humanoid";

const LIMBS = {
  // Ranges of length, radius, forward swing (for a lower limb, the joint's bend) and sideways angle.
  "arm": [[0.27, 0.33], [0.042, 0.058], [-40, 110], [5, 100]],
  "forearm": [[0.36, 0.44], [0.034, 0.046], [0, 110], [-20, 20]],
  "thigh": [[0.41, 0.48], [0.07, 0.095], [-35, 100], [0, 45]],
  "leg": [[0.43, 0.5], [0.05, 0.065], [0, 120], [-8, 8]],
};

const shapeDomain = () => [
  [0.62, 0.74, "chest height"], [0.33, 0.43, "chest width"], [0.2, 0.29, "chest depth"], [0.075, 0.1, "hip spread"],
  [0.04, 0.08, "neck length"], [0.045, 0.06, "neck radius"], [0, 15, "neck lean"], [-8, 8, "neck tilt"],
  [0.085, 0.105, "head radius"], [1.05, 1.25, "head height"], [1, 1.15, "head depth"], [0, 0.025, "head offset"],
  ...["left", "right"].flatMap((side) => Object.entries(LIMBS).flatMap(([limb, ranges]) =>
    ["length", "radius", /^(arm|thigh)/.test(limb) ? "swing" : "bend", "spread"].map((feature, n) =>
      [...ranges[n], `${side} ${limb} ${feature}`]))),
];

// Hanging from the origin, with whatever is attached at its far end.
const segment = ([length, radius, swing, spread], attached = []) => transform([
  move(cylinder(0.72 * radius, length, { top: radius, sides: 10 }), 0, -length / 2, 0),
  sphere(radius, { sides: 10 }), attached.map((part) => move(part, 0, -length, 0)),
], { rotate: [-swing, 0, spread] });

function shape(p) {
  const [height, width, depth, hips, neckLength, neckRadius, lean, tilt, head, headHeight, headDepth, offset] = p;
  const limb = (side, number) => [0, 1, 2, 3].map((n) =>
    (n < 2 ? (p[12 + 4 * number + n] + p[28 + 4 * number + n]) / 2 : p[12 + 16 * side + 4 * number + n]));
  const sides = [0, 1].map((side) => {
    const [length, radius, bend, spread] = limb(side, 3);
    return transform([
      move(segment(limb(side, 0), [segment(limb(side, 1))]), 0.43 * width, 0.3 * height, 0),
      move(segment(limb(side, 2), [segment([length, radius, -bend, spread])]), hips, -0.34 * height, 0),
    ], { scale: [side ? -1 : 1, 1, 1] });
  });
  // An ellipsoid, filled out towards the shoulders and hips.
  const chest = deform(ellipsoid(width / 2, height / 2, depth / 2, { sides: 16 }), ([x, y, z]) => {
    const fill = 0.9 + 0.75 * ((2 * y) / height) ** 2;
    return [x * fill, 0.9 * y, z * fill];
  });
  const top = [move(cylinder(neckRadius, neckLength + 0.08, { sides: 10 }), 0, neckLength / 2, 0),
    move(ellipsoid(head, head * headHeight, head * headDepth, { sides: 12 }), 0, neckLength + 0.85 * head, offset)];
  return [chest, transform(top, { rotate: [lean, 0, tilt], move: [0, 0.44 * height, 0] }), sides];
}
