"""Every bound that the gateway puts on its callers. The size of a frame is in `wire`."""

MAX_BODY_BYTES = 512 * 1024  # the largest policy file, with room for JSON's escapes
MAX_CONNECTIONS = 50_000  # or fewer, if the process may not open so many files
MAX_CONNECTIONS_PER_INSTANCE = 64
MAX_SESSIONS_PER_INSTANCE = 1_000
SESSION_LIVE_S = 900  # a session that has been silent this long gives up its place to a new one
FRAMES_PER_S = 500
FRAME_BURST = 2_000
MAX_UNACKED = 512  # reports of one connection on their way to Kafka
MAX_UNREAD_BYTES = 4 * 2**20  # of frames that one connection has yet to read
MAX_DEAD_LETTERS_PER_CONNECTION = 100
WRITE_TIMEOUT_S = 10
MAX_WAIT_MS = 25_000  # how long a request may wait for a confirmation
