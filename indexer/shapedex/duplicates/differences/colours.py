"""The colours of a comparison. Blue and orange stay distinct under every common form of colour blindness."""

# The sRGB colours, in the order of `Detection.kinds`.
KIND_COLOURS = {"unchanged": (218, 218, 218), "added": (0, 114, 178), "removed": (240, 130, 0)}
