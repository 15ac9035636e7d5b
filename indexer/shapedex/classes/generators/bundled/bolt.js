// A bolt whose shank has diameter 1.
const shapeName = () => "bolt";

const shapeDomain = () => [
  [2, 9, "length"],
  [0.4, 1, "threaded share"],
  [0, 1, "head"], // hexagonal below 0.5, else round with a hexagonal socket
  [-0.07, 0.07, "thread depth"], // left smooth below 0.02, as CAD models often are
];

function shape([length, threaded, head, depth]) {
  const ridges = depth < 0.02 ? 0 : Math.floor((length * threaded) / 0.2);
  const thread = Array.from({ length: 2 * ridges }, (_, n) => [n % 2 ? 0.5 - depth : 0.5, 0.1 * (n + 1) - length]);
  const shank = revolve([[0, -length], [0.42, -length], [0.5, 0.08 - length], ...thread, [0.5, 0]], { sides: 16 });
  const socket = [extrude(circle(0.78), 1, { holes: [circle(0.46, { sides: 6 })] }), extrude(circle(0.5), 0.4)];
  const top = head < 0.5 ? extrude(circle(0.9, { sides: 6 }), 0.65) : socket;
  return [shank, transform(top, { rotate: [-90, 0, 0] })];
}
