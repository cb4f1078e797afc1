"""Units of time, in seconds."""

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400
