"""The limits on WDL files and runs. docs/wdl.md lists them."""

SOURCE_FILES = 500
SOURCE_BYTES = 5 * 10**6
INPUTS_BYTES = 20 * 10**6
# Declarations, calls and sections, with those of a sub-workflow counted for each call of it.
NODES = 20_000

# For one declaration, section or call.
SECONDS = 10
# For reading the source, or the inputs.
LOADING_SECONDS = 40
MEMORY_BYTES = 2 * 10**9
ARRAY_ITEMS = 1_000_000
# As JSON.
VALUE_BYTES = 30 * 10**6
COMMAND_BYTES = 5 * 10**6
READ_BYTES = 10 * 10**6
DIRECTORY_ENTRIES = 100_000
# A call that names more is not cached.
NAMED_PATHS = 20_000

SHARDS = 100_000
SHARDS_PER_RUN = 1_000_000
