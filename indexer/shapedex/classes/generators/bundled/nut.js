// A hexagonal nut that is 2 across its flats.
const shapeName = () => "nut";

const shapeDomain = () => [
  [0.6, 1.25, "height"],
  [0.48, 0.66, "bore radius"],
  [0.02, 0.12, "chamfer"],
];

function shape([height, bore, chamfer]) {
  const around = circle(1, { sides: 36 });
  const toFlat = (n) => 1 / Math.cos((((n % 6) - 3) * Math.PI) / 18);
  const ring = (radiusAt, y) => around.map(([x, z], n) => [x * radiusAt(n), y, z * radiusAt(n)]);
  const half = [ring(() => bore, 0), ring(() => bore, height / 2 - chamfer), ring(() => bore + chamfer, height / 2),
    ring(() => 0.98, height / 2), ring(toFlat, height / 2 - chamfer), ring(toFlat, 0)];
  return mirror(loft(half, { caps: false }), "y");
}
