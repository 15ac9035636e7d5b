// An open vase of height 1.
const shapeName = () => "vase";

const shapeDomain = () => [
  [0.1, 0.18, "foot radius"],
  [0.22, 0.4, "belly radius"],
  [0.28, 0.6, "belly height"],
  [0.08, 0.17, "neck radius"],
  [1.15, 1.8, "flare"],
];

function shape([foot, belly, height, neck, flare]) {
  const stretch = (from, to, low, high, ease) =>
    Array.from({ length: 7 }, (_, n) => [from + (to - from) * ease(n / 7), low + ((high - low) * n) / 7]);
  const outside = [
    ...stretch(foot, belly, 0, height, (t) => Math.sin((Math.PI * t) / 2)),
    ...stretch(belly, neck, height, 0.85, (t) => (1 - Math.cos(Math.PI * t ** 1.3)) / 2),
    ...stretch(neck, flare * neck, 0.85, 1.025, (t) => t * t),
  ];
  const inside = outside.slice(-9).map(([radius, y]) => [radius - 0.015, y]).reverse();
  return revolve([[0, 0], ...outside, ...inside], { sides: 24 });
}
