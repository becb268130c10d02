"""Every limit on input and on stored state. docs/reference/limits.md lists them for users."""

CONNECTIONS = 10_000
IDLE_SECONDS = 100
"""Longer than most clients and proxies keep a connection, so that they close it and no request meets our closing."""
HEADER_SECONDS = 10
HEADER_BYTES = 64 * 2**10
REQUEST_BYTES = 10 * 2**20
UNPACKED_REQUEST_BYTES = 32 * 2**20
VALUES_PER_REQUEST = 2_000_000  # bounds the memory of parsing, which size alone does not
EVENTS_PER_REQUEST = 20_000
QUERY_BYTES = 2**20
BYTES_IN_FLIGHT = 128 * 2**20
BODY_SECONDS = 60
QUEUE_SECONDS = 30
WAITING_QUESTIONS = 16
QUESTION_SECONDS = 120
QUESTION_SPILL_BYTES = 8 * 2**30
SPLIT_VALUES = 10
FUNNEL_STEPS = 12
EVENTS_PER_PAGE = 1_000
LISTED_NAMES = 200
COHORT_DAYS = 366
"""The greatest age, in days, to which a cohort's value is counted or projected."""
TRIAL_CONDITIONS = 20
TRIAL_CHARACTERS = 10_000
BACKLOG = 5_000_000
EVENT_BYTES = 900_000  # leaves room for headers in Kafka's default record limit of 1 MiB
UNPACKED_BATCH_BYTES = 64 * 2**20
RECORDS_PER_BATCH = 1_000_000  # bounds the memory of reading, which size alone does not
LINE_CHARACTERS = 16 * 2**20  # a longer line of a file, or JSON value, stops the reading
NESTING = 200  # where pydantic's JSON parser stops
VENDOR_NESTING = 32
INNER_EVENTS = 5_000
ID_CHARACTERS = 256
PLAYERS_PER_QUERY = 1_000
PLAYERS_PER_PAGE = 10_000
FILTER_VALUES = 100
CAMPAIGN_IDS = 100_000
LARGEST_NUMBER = 1e15
LARGEST_AMOUNT = 1e12  # in millionths, it fits 64 bits

DEFINITION_BYTES = 2**20
ACTIVATIONS = 24
ACTIVATION_TIMES = 10_000
FEATURES = 200
SEGMENTS = 16
COMPARED = 8
STEPS = 5_000

GUESTS = 100
OPEN_SESSIONS = 1_000
DISTINCT_VALUES = 256
SEGMENT_CHARACTERS = 100
VALUE_DAYS = 366
PURCHASE_DAYS = 64
"""Predicted value rests on a player's latest so many days with an amount."""

FLOW_HOURS = 14 * 24
KEPT_REJECTIONS = 2_000
REJECTION_CHARACTERS = 2_000
UNKNOWN_FIELDS = 50
UNKNOWN_FIELD_CHARACTERS = 64
COMPARED_VALUES = 50
ALARMS = 200
GAPS = 200
WATCHED_VALUES = 64
COUNTED_DAYS = 400
ONLINE_ROWS = 25_000
SNAPSHOTS = 120
SIGN_INS = 10_000
SIGN_IN_SECONDS = 7 * 24 * 3600
SIGN_IN_LINK_SECONDS = 900
SNAPSHOT_REQUESTS = 10
CAMPAIGNS = 1_000
VARIANTS = 8
SPEND_ROWS = 1_000_000
"""The most rows of spend that one import may have, and that an archive keeps."""

TRIGGERS = 50
OUTBOX = 250_000
MESSAGE_SECONDS = 86_400
WEBHOOK_SECONDS = 15
RETRY_AFTER_SECONDS = 900
RECENT_DELIVERIES = 20
TRANSACTIONS = 200
"""The worker recognises a copy of any of a player's latest so many transactions. A rebuild recognises all."""
