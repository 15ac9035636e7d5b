// A three-box car of length 1, nose towards +X.
const shapeName = () => "sedan car";

const shapeDomain = () => [
  [0.35, 0.43, "width"],
  [0.26, 0.33, "height"],
  [0.25, 0.33, "bonnet"],
  [0.14, 0.23, "boot"],
  [0.06, 0.085, "wheel radius"],
  [0, 1, "detail"], // models range from a bare shell, through a closed body, to a fitted interior
];

const skin = (lines) => loft(lines, { closed: false });
const panel = (vertices) => ({ vertices, faces: [vertices.map((_, n) => n)] });

function shape([width, height, bonnet, boot, wheel, detail]) {
  const floor = 0.85 * wheel, belt = (0.6 + 0.12 * Math.random()) * height, half = width / 2, axles = [-0.27, 0.31];
  const arch = (x) => [180, 140, 110, 70, 40, 0].map((degrees) => {
    const angle = (degrees * Math.PI) / 180;
    return [x + 1.12 * wheel * Math.cos(angle), degrees % 180 ? wheel + 1.12 * wheel * Math.sin(angle) : floor];
  });
  const below = [[-0.48, 1.35 * floor], ...axles.flatMap(arch), [0.48, 1.1 * floor]];
  const nose = [below.at(-1), [0.5, 0.55 * belt], [0.48, 0.8 * belt], [0.4, 0.91 * belt], [0.5 - bonnet, belt]];
  const tail = [[boot - 0.5, 1.03 * belt], [-0.475, 0.98 * belt], [-0.5, 0.6 * belt], below[0]];
  // From the centre plane outwards: the full profile, then a shoulder that tapers in.
  const shoulder = [[0, 1, 1], [0.7, 0.99, 0.99], [0.92, 0.96, 0.94], [1, 0.91, 0.84]];
  const across = (profile) => shoulder.map(([out, long, tall]) =>
    profile.map(([x, y]) => [x * long, y > 0.75 * belt ? y * tall : y, out * half]));

  const roof = [nose.at(-1), [0.39 - bonnet, 0.96 * height], [0.28 - bonnet, height],
    [boot - 0.33, 0.99 * height], [boot - 0.39, 0.94 * height], tail[0]];
  const cabin = roof.map(([x, y]) => [x, y, half * (0.86 - (0.2 * (y - belt)) / (height - belt))]);
  const tyre = transform(cylinder(wheel, 0.055, { sides: 14 }), { rotate: [90, 0, 0] });
  const seat = [move(box(0.1, 0.03, 0.8 * half), 0, 0.035, 0),
    transform(box(0.025, 0.13, 0.62 * half), { rotate: [0, 0, 15], move: [-0.06, 0.1, 0] })];
  const dashboard = move(box(0.06, 0.06, 0.85 * half), 0.47 - bonnet, belt - 0.04, 0.43 * half);
  const doors = move(box(0.36, belt - floor, 0.03), -0.03, (belt + floor) / 2, 0.85 * half);
  return mirror([
    skin(across(nose)), skin(across(tail)), skin(across([nose.at(-1), tail[0]]).slice(1)),
    detail > 0.25 ? skin(across([below[0], [-0.3, floor], below.at(-1)])) : [],
    detail > 0.3 && detail < 0.5 ? skin(across([nose.at(-1), tail[0]])) : [],
    detail > 0.55 ? [[-0.15, 0.04].map((x) => move(seat, x, floor, 0.42 * half)), dashboard] : [],
    detail > 0.8 ? doors : [],
    panel(across([...below, ...nose.slice(1), ...tail.slice(0, -1)]).at(-1)),
    skin([cabin.map(([x, y]) => [x, y, 0]), cabin]), panel(cabin),
    axles.map((x) => move(tyre, x, wheel, half - 0.025)),
  ], "z");
}
