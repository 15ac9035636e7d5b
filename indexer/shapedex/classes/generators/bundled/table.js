const shapeName = () => "table";

const shapeDomain = () => [
  [1, 2.1, "length"],
  [0.42, 0.85, "height"],
  [0.025, 0.07, "top thickness"],
  [0.04, 0.1, "leg width"],
  [0, 0.14, "overhang"],
  [0, 1, "style"], // round legs below 0.4; an apron under the top from 0.3 to 0.8
];

function shape([length, height, thickness, leg, overhang, style]) {
  const x = length / 2 - overhang - leg / 2, z = 0.45 - overhang / 2 - leg / 2;
  const post = style < 0.4 ? cylinder(0.35 * leg, height, { top: 0.55 * leg, sides: 12 }) : box(leg, height, leg);
  const apron = [move(box(2 * x, 0.08, 0.02), 0, height - 0.04, z), move(box(0.02, 0.08, 2 * z), x, height - 0.04, 0)];
  return [
    move(box(length, thickness, 0.9), 0, height + thickness / 2, 0),
    mirror(mirror(move(post, x, height / 2, z), "x"), "z"),
    style > 0.3 && style < 0.8 ? [mirror(apron[0], "z"), mirror(apron[1], "x")] : [],
  ];
}
