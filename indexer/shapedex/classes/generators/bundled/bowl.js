// A bowl of radius 1.
const shapeName = () => "bowl";

const shapeDomain = () => [
  [0.45, 0.95, "depth"],
  [1.8, 3.5, "fullness"],
  [0.03, 0.08, "wall"],
  [0.3, 0.5, "foot radius"],
];

function shape([depth, fullness, wall, foot]) {
  const outside = Array.from({ length: 9 }, (_, n) => {
    const radius = foot + (1 - foot) * Math.sin((Math.PI * n) / 16);
    return [radius, depth * (0.5 * radius ** fullness + 0.5 * (n / 8) ** 2)];
  });
  const inside = outside.map(([radius, y]) => [radius - wall, Math.min(y + wall, depth)]).reverse();
  return revolve([[0, -0.03], [foot, -0.03], ...outside, ...inside, [0, wall]], { sides: 28 });
}
