// A flat washer of radius 1.
const shapeName = () => "washer";

const shapeDomain = () => [
  [0.3, 0.62, "bore radius"],
  [0.08, 0.22, "thickness"],
];

function shape([bore, thickness]) {
  return revolve([[bore, 0], [1, 0], [1, thickness], [bore, thickness], [bore, 0]], { sides: 36 });
}
