"""Defaults, choices and limits of requests. It has no imports, so that interfaces can read it at start-up."""

# The search method that fuses every descriptor. Each other method is the name of one descriptor.
FUSED_METHOD = "auto"
# The name of the multi-view descriptor.
EMBEDDING_METHOD = "learned"
# The name of the descriptor of machine parts. schema/internal/constants.sql repeats it.
EDGE_METHOD = "edges"

DEFAULT_LIMIT = 20
MAX_LIMIT = 10_000
MAX_EXAMPLES = 100
MAX_TEXT_LENGTH = 1000

DEFAULT_PAGE_SIZE = 100

DEFAULT_SAMPLES = 64
DEFAULT_PREVIEW_SAMPLES = 16
MAX_SAMPLES = 256
DEFAULT_PROPOSALS = 24
MAX_PICKS = 500
# The one-class classifiers of a concept.
CLASSIFIER_KINDS = ("svdd", "mkl")
DEFAULT_CLASSIFIER = CLASSIFIER_KINDS[0]

# The units of a root. schema/internal/units.sql repeats them, and a test asserts that they are equal.
MILLIMETRES_PER_UNIT: dict[str, float] = {"mm": 1, "cm": 10, "m": 1000, "in": 25.4}
# Of dimensions and hole diameters in a filter. It admits a circle that is approximated by 13 or more sides.
DEFAULT_TOLERANCE = "3%"
# Marks the header of a comparison's coloured mesh, which unlike a model may be overwritten.
COMPARISON_MESH_MARKER = "Shapedex comparison"
# The time for which a missing file or a retired shape can be restored with its id.
RETENTION_DAYS = 30

DEFAULT_RESCAN_SECONDS = 300
# The number of uploads that are parsed concurrently, each in its own process.
MAX_CONCURRENT_UPLOADS = 2
# The size of the connection pool of one `Library`.
MAX_CONNECTIONS = 8
# The number of classes that one `Library` trains concurrently, each on a connection outside that pool.
MAX_CONCURRENT_TRAININGS = 4
# The `code` of the error that `Library.search` raises if `blocking` is False and it would have to wait.
WOULD_BLOCK_CODE = "would_block"
# For each task on an upload, such as parsing it or computing its descriptors, and for an isolated comparison.
REQUEST_TIMEOUT_SECONDS = 60
