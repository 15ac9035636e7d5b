// A spur gear of pitch radius 1.
const shapeName = () => "gear";

const shapeDomain = () => [
  [10, 37, "teeth"],
  [0.12, 0.55, "thickness"],
  [0.12, 0.35, "bore radius"],
  [-0.3, 0.35, "hub height"], // no hub below 0.05
];

function shape([teeth, thickness, bore, hub]) {
  const count = Math.floor(teeth), tooth = 2 / count;
  const flank = [[0, -1.25], [0.08, 0], [0.2, 1], [0.42, 1], [0.54, 0], [0.62, -1.25]];
  const outline = Array.from({ length: count }, (_, n) => flank.map(([along, out]) => {
    const angle = (2 * Math.PI * (n + along)) / count, radius = 1 + out * tooth;
    return [radius * Math.cos(angle), radius * Math.sin(angle)];
  })).flat();
  const holes = [circle(bore)];
  const boss = hub < 0.05 ? [] : move(extrude(circle(bore + 0.18), hub, { holes }), 0, 0, thickness);
  return transform([extrude(outline, thickness, { holes }), boss], { rotate: [-90, 0, 0] });
}
