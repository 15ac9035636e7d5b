// An angle bracket whose base has length 1.
const shapeName = () => "bracket";

const shapeDomain = () => [
  [0.6, 1.3, "height"],
  [0.35, 1, "width"],
  [0.05, 0.13, "thickness"],
  [0.05, 0.09, "hole radius"],
  [0, 1, "gussets"], // from 0.55, one at each side
];

function shape([height, width, thickness, hole, gussets]) {
  const plate = (length) => extrude([[-width / 2, 0], [width / 2, 0], [width / 2, length], [-width / 2, length]],
    thickness, { holes: [0.45, 0.8].map((share) => circle(hole * Math.min(length, 1), { at: [0, share * length] })) });
  const base = transform(plate(1), { rotate: [90, 0, 0], move: [0, thickness, 0] });
  const web = extrude([[thickness, thickness], [0.7, thickness], [thickness, 0.7 * height]], 0.6 * thickness);
  const webs = mirror(transform(web, { rotate: [0, -90, 0], move: [width / 2, 0, 0] }), "x");
  return [plate(height), base, gussets < 0.55 ? [] : webs];
}
