"""Facts about google/siglip-base-patch16-224."""

DIMENSIONS = 768
IMAGE_SIZE = 224
TEXT_TOKENS = 64
