import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapedex import Filter, InvalidRequestError
from shapedex.search.measurement_phrases import extract_conditions

BOX = {"dimensions": [40, 40, 20]}
FOUR_HOLES = {"holes": 4, "hole_diameter": 5}


@pytest.mark.parametrize(
    ("text", "expected_text", "expected_conditions"),
    [
        ("A bracket about 40 x 40 x 20 mm with four 5 mm holes", "bracket", BOX | FOUR_HOLES | {"tolerance": "10%"}),
        ("bracket 40x20x40", "bracket", BOX),
        ("40X40X20MM Bracket.", "bracket.", BOX),
        ("bracket, 40mm × 40mm × 20mm, 4×Ø5 holes", "bracket", BOX | FOUR_HOLES),
        ("bracket measuring 4 by 4 by 2 cm.", "bracket", BOX),
        ("40mmx40mmx20mm", "", BOX),
        ("bracket 40*40*20 in steel", "bracket steel", BOX),
        ("bracket 40x40x20 mm ± 0,5 mm", "bracket", BOX | {"tolerance": 0.5}),
        ("bracket 40x40x20 within 5%", "bracket", BOX | {"tolerance": "5%"}),
        ('plate 2" x 1 1/2" x 1/4"', "plate", {"dimensions": [50.8, 38.1, 6.35]}),
        ("plate 2 x 1½ x .25 in", "plate", {"dimensions": [50.8, 38.1, 6.35]}),
        ("a 100 x 60 mm plate", "plate", {"dimensions": [100, 60]}),
        ("washer 20 mm in diameter and 2 mm thick", "washer", {"dimensions": [20, 2]}),
        ("rod, length 1.5in, ø8mm", "rod", {"dimensions": [38.1, 8]}),
        ("plate with 4 holes", "plate", {"holes": 4}),
        ("4-hole plate", "plate", {"holes": 4}),
        ("plate with four holes of 5 mm", "plate", FOUR_HOLES),
        ("plate with 4 x 5mm through holes", "plate", FOUR_HOLES),
        ("plate with four 5-mm diameter mounting holes", "plate", FOUR_HOLES),
        ("plate with 4 holes with a diameter of 5 mm", "plate", FOUR_HOLES),
        ("plate with 4 holes 30 mm apart", "plate 30 mm apart", {"holes": 4}),
        ("plate with 4 holes 100x60 mm", "plate", {"holes": 4, "dimensions": [100, 60]}),
        ("plate 40 x 40 x 20 4 5 mm holes", "plate", BOX | FOUR_HOLES),
        ("plate with 12 3.2 mm holes", "plate", {"holes": 12, "hole_diameter": 3.2}),
        ("plate with 12mm holes", "plate", {"hole_diameter": 12}),
        ("plate with twenty-four holes", "plate", {"holes": 24}),
        ("plate with two 1/4 in holes", "plate", {"holes": 2, "hole_diameter": 6.35}),
        ("plate with two M5 holes", "plate", {"holes": 2, "hole_diameter": 5, "hole_tolerance": "20%"}),
        ("pulley with an 8 mm bore", "pulley", {"hole_diameter": 8}),
        ("pulley with a bore of 8 mm", "pulley", {"hole_diameter": 8}),
        ("plate without holes", "plate", {"holes": 0}),
        ("plate with no holes", "plate", {"holes": 0}),
        ("plate with at least three holes", "plate", {"min_holes": 3}),
        ("plate with 3 or more holes", "plate", {"min_holes": 3}),
        ("plate with 2 to 4 holes", "plate", {"min_holes": 2, "max_holes": 4}),
        ("plate with more than 3 holes", "plate", {"min_holes": 4}),
        ("plate with no more than 3 holes", "plate", {"max_holes": 3}),
        ("plate with four holes, 5 mm diameter", "plate", FOUR_HOLES),
        ("disc with four holes, 80 mm diameter", "disc", {"holes": 4, "dimensions": [80]}),
        ("plate with 4 holes, each 5 mm in diameter", "plate", FOUR_HOLES),
        ("plate w/ 4 holes (5 mm)", "plate", FOUR_HOLES),
        ("plate with 4 off ∅5 holes", "plate", FOUR_HOLES),
        ("plate, 4 x Ø5 thru", "plate", FOUR_HOLES),
        ("plate with 4 equally spaced 5 mm holes", "plate", FOUR_HOLES),
        ("plate with 4 holes for M5 screws", "plate", FOUR_HOLES | {"hole_tolerance": "20%"}),
        ("plate 40x40x20, 4 holes 5mm ±0.1", "plate", BOX | FOUR_HOLES | {"hole_tolerance": 0.1}),
        ("plate with twenty four holes", "plate", {"holes": 24}),
        ("plate with 2-4 holes", "plate", {"min_holes": 2, "max_holes": 4}),
        ("plate with not more than 4 holes", "plate", {"max_holes": 4}),
        ("plate with 2 blind holes 10 mm deep", "plate 10 mm deep", {"holes": 2}),
        ("plate with 4 holes and a bore", "plate bore", {"min_holes": 4}),
        ("flange with a 20 mm bore and 4 holes", "flange", {"hole_diameter": 20}),
        ("GT2 pulley 20 5mm bore", "gt2 pulley 20", {"hole_diameter": 5}),
        ("spacer 10mm OD x 5mm ID x 20mm long", "spacer", {"dimensions": [20, 10], "hole_diameter": 5}),
        ("washer OD 20 ID 8", "washer", {"dimensions": [20], "hole_diameter": 8}),
        ("bearing 8x22x7", "bearing", {"dimensions": [22, 22, 7], "hole_diameter": 8}),
        ("bushing 20x40x40", "bushing", BOX),
        ("no holes 40x40x20", "", BOX | {"holes": 0}),
        ("bearing block 40x20x40", "bearing block", BOX),
        ("tube 20x20x2, 200 mm long", "tube", {"dimensions": [200, 20, 20]}),
        ("angle bracket 40x40x4", "angle bracket", {"dimensions": [40, 40, 4]}),
        ("shaft Ø8 x 100", "shaft", {"dimensions": [100, 8]}),
        ("box 40L x 40W x 20H mm", "box", BOX),
        ("box length 40 width 40 height 20", "box", BOX),
        ("box 4x4x2 (cm)", "box", BOX),
        ("box 40x40x20 in ASA", "box asa", BOX),
        ("looking for a 40x40x20 box", "looking for box", BOX),
        ("plate 40 x 40 mm, 20 mm thick", "plate", BOX),
        ("20 mm cube", "cube", {"dimensions": [20, 20, 20]}),
        ("box that fits in 100 x 100 x 50 mm", "box", {"max_size": 100}),
        ("rod 10-20 mm long", "rod", {"min_size": 10, "max_size": 20}),
        ("gear not larger than 2 cm", "gear", {"max_size": 20}),
        ("gear 2 cm or less", "gear", {"max_size": 20}),
        ("gear about 50 mm", "gear", {"min_size": 45, "max_size": 55}),
        ("gear under 2 cm", "gear", {"max_size": 20}),
        ("gear longer than 1in but under 50 mm", "gear", {"min_size": 25.4, "max_size": 50}),
        ("gear between 1 and 2 cm", "gear", {"min_size": 10, "max_size": 20}),
        ("gear under 5 cm³", "gear", {"max_volume": 5000}),
        ("gear with a volume of 1 ml", "gear", {"min_volume": 970, "max_volume": 1030}),
    ],
)
def test_measurements_become_conditions(text, expected_text, expected_conditions):
    extraction = extract_conditions(text)
    assert (extraction.text, extraction.conditions) == (expected_text, expected_conditions)


@pytest.mark.parametrize(
    "text",
    [
        "M5x20 socket head cap screw",
        "M8x1.25x30",
        "M5 screw 20 mm long",
        "2x4 Brick",
        "4x4 truck",
        "28mm miniature",
        "2 in 1 holder",
        "NEMA 17 mount",
        "500 ml bottle",
        "black hole",
        "plate with holes",
        "bracket_40x40x20",
        "1x2x3x4",
        "1 x 2 x 3 x 4",
        "plate under 3 mm thick",
        "plate with holes over 5 mm",
        "3x3x3 puzzle cube",
        "gridfinity bin 2x1x3",
        "screw 4 x 40 mm",
        "case for 85 x 56 mm board",
        "clamp for a 25 mm diameter pipe",
        "box with 2 mm thick walls",
        "box with wall thickness 2 mm",
        "plate with a 20 x 10 mm cutout",
        "plate with 5 mm deep holes",
        "plate with holes of at least 5 mm",
        "plate with 20 mm hole spacing",
        "35 mm hole saw",
        "NEMA 17 hole pattern",
        "Raspberry Pi 4 mounting holes",
        "part id 4711",
        "18-55mm lens hood",
    ],
)
def test_other_numbers_stay_in_the_text(text):
    extraction = extract_conditions(text)
    assert (extraction.text, extraction.conditions) == (text, {})


def test_a_second_group_of_holes_is_reported_as_unused():
    extraction = extract_conditions("plate with four 5 mm holes and two 3 mm holes")
    assert (extraction.text, extraction.conditions, extraction.unused_text) == ("plate", FOUR_HOLES, "two 3 mm holes")
    assert not extract_conditions("plate with four 5 mm holes").unused_text


def test_an_option_replaces_the_whole_phrase():
    extraction = extract_conditions("plate about 40x40x20 with four M5 holes")
    assert extraction.omit_overridden({"dimensions": [9], "hole_diameter": 4}) == {"holes": 4}
    assert "holes" not in extraction.omit_overridden({"min_holes": 5})


WORDS = [
    "4",
    "0",
    "1.5",
    "1,000",
    "1/0",
    "1e999",
    "x",
    "mm",
    "in",
    "holes",
    "four",
    "ø",
    "id",
    "od",
    "long",
    "l",
    "dia",
    "bearing",
    "under",
    "about",
    "±",
    "%",
    " ",
    ",",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12), st.sampled_from(["", " "]))
def test_any_text_gives_a_valid_filter_or_a_request_error(words, separator):
    try:
        conditions = extract_conditions(separator.join(words)).conditions
        assert Filter(**conditions).conditions.keys() == conditions.keys()
    except InvalidRequestError as error:
        assert "must" in str(error) or "ambiguous" in str(error)  # noqa: PT017
