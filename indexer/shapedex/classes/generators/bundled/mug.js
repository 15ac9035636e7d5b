// A mug of radius 1, with its handle towards +X.
const shapeName = () => "mug";

const shapeDomain = () => [
  [1.7, 2.9, "height"],
  [0.7, 1, "base radius"],
  [0.06, 0.13, "wall"],
  [0.55, 0.9, "handle reach"],
  [0.08, 0.15, "handle radius"],
];

function shape([height, base, wall, reach, thickness]) {
  const radiusAt = (share) => base + (1 - base) * Math.sqrt(share);
  const outside = [0, 0.1, 0.3, 0.6, 1].map((share) => [radiusAt(share), share * height]);
  const inside = outside.map(([radius, y]) => [radius - wall, Math.max(y, 1.5 * wall)]).reverse();
  const loop = Array.from({ length: 13 }, (_, n) => {
    const angle = (Math.PI * n) / 12, share = 0.53 + 0.3 * Math.cos(angle);
    return [radiusAt(share) - wall / 2 + reach * Math.abs(Math.sin(angle)) ** 0.7, share * height, 0];
  });
  return [revolve([[0, 0], ...outside, ...inside, [0, 1.5 * wall]], { sides: 28 }), tube(loop, thickness)];
}
