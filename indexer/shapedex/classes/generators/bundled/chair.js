// A fuzzy chair, facing +Z. The back, seat and feet each have a form (a box below 0.5, else a cylinder)
// and three sizes; four angles join them. Lengths are in units of about one seat.
const shapeName = () => "chair";

const shapeDomain = () => [
  [0, 1, "back form"], [0.8, 1, "back width"], [0.75, 1.35, "back height"], [0.05, 0.12, "back thickness"],
  [0, 1, "seat form"], [0.9, 1.15, "seat width"], [0.85, 1.1, "seat depth"], [0.06, 0.15, "seat thickness"],
  [0, 1, "foot form"], [0.07, 0.13, "foot width"], [0.07, 0.13, "foot depth"], [0.35, 1.7, "foot length"],
  [0, 16, "back tilt"], [-2, 5, "seat tilt"], [0, 7, "foot splay"], [0, 7, "foot rake"],
];

// Standing on the origin. A cylinder's axis is Y.
const part = (form, x, y, z) =>
  move(form < 0.5 ? box(x, y, z) : transform(cylinder(0.5, 1), { scale: [x, y, z] }), 0, y / 2, 0);

function shape([backForm, backWidth, backHeight, backThickness, seatForm, width, depth, thickness,
  footForm, footWidth, footDepth, length, backTilt, seatTilt, splay, rake]) {
  const seat = part(seatForm, width, thickness, depth);
  // The corners of a round seat lie further in.
  const reach = seatForm < 0.5 ? 0.5 : 0.37;
  const panel = backForm < 0.5 ? part(0, backWidth * width, backHeight, backThickness) : transform(
    part(1, backWidth * width, backThickness, backHeight * 1.06),
    { rotate: [90, 0, 0], move: [0, 0.47 * backHeight, -backThickness / 2] });
  const back = transform(panel, { rotate: [-backTilt, 0, 0], move: [0, thickness / 2, 0.06 - (reach + 0.5) * depth / 2] });
  const foot = transform(move(part(footForm, footWidth, length + 0.04, footDepth), 0, -length, 0),
    { rotate: [-rake, 0, splay], move: [reach * width - footWidth / 2, 0, reach * depth - footDepth / 2] });
  return [transform([seat, back], { rotate: [-seatTilt, 0, 0] }), mirror(mirror(foot, "x"), "z")];
}
