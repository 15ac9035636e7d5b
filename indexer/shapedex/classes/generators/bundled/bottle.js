// A bottle of height 1.
const shapeName = () => "bottle";

const shapeDomain = () => [
  [0.11, 0.19, "body radius"],
  [0.45, 0.68, "body height"],
  [0.1, 0.26, "shoulder height"],
  [0.038, 0.058, "neck radius"],
  [1.05, 1.25, "lip"],
];

function shape([body, height, shoulder, neck, lip]) {
  const curve = Array.from({ length: 9 }, (_, n) => {
    const blend = (1 - Math.cos((Math.PI * n) / 8)) / 2;
    return [body + (1.15 * neck - body) * blend, height + (shoulder * n) / 8];
  });
  const top = [[neck, 0.96], [lip * neck, 0.965], [lip * neck, 1], [0, 1]];
  return revolve([[0, 0], [0.9 * body, 0], [body, 0.02], ...curve, ...top], { sides: 24 });
}
