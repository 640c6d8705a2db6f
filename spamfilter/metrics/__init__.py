"""Every metric that the daemon exports."""

from collections.abc import Collection, Iterable

from spamfilter.metrics.kinds import Counter, Gauge, HeldGauge, Histogram

_CLASSES = ("ham", "spam")
_VERDICTS = ("ham", "unsure", "spam", "unscanned")
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_OUTCOMES = ("learned", "relabelled", "known")
_SOURCES = ("folder", "maildir", "imap", "spool")

# Mail
MESSAGES = Counter(
    "messages_total",
    "Messages by verdict and by what became of them.",
    verdict=_VERDICTS,
    action=("accepted", "held", "rejected", "deferred", "refused"),
)
MESSAGE_BYTES = Counter("message_bytes_total", "Size of the messages taken in.")
UNSCANNED = Counter(
    "unscanned_total",
    "Messages that got no score for their text, or lost a check.",
    reason=("no-model", "scan-error", "authenticated"),
)
WARNINGS = Counter("warnings_total", "Messages passed on with a warning.")
LOGIN_SPAM = Counter(
    "login_spam_total", "Messages of accounts that scored as spam, or had a virus."
)
LOGIN_DEFERRALS = Counter(
    "login_deferrals_total",
    "Messages of accounts that had to wait: over the limit, or stolen and as yet without a rule.",
    reason=("limit", "stolen"),
)
STOLEN_LOGINS = Counter("stolen_logins_total", "Accounts that were stopped as stolen.")
VIRUS_SCANS = Counter(
    "virus_scans_total",
    "Messages for clamd, by its answer.",
    outcome=("clean", "virus", "suspect", "incomplete", "failed"),
)
CATEGORISED = Counter("categorised_total", "Messages given a category.", category=())
SCAN_SECONDS = Histogram(
    "scan_seconds", "Time to score a message, without DNS and clamd.", _SECONDS
)
RELAY_SECONDS = Histogram("relay_seconds", "Time for the next hop to take a message.", _SECONDS)
SCORE = Histogram("score", "Scores in points.", (-10, -5, -2.5, 0, 2.5, 5, 7.5, 10, 15, 20))
RELAY_ERRORS = Counter(
    "relay_errors_total",
    "Failures to talk to the next hop.",
    reason=("connect", "timeout", "disconnect", "protocol", "tls", "loop", "disk"),
)
REFUSALS = Counter(
    "refusals_total",
    "Connections, commands and messages turned away or given up before a scan.",
    reason=(
        "client-not-allowed",
        "too-many-connections",
        "too-many-recipients",
        "other-rules",
        "too-big",
        "bytes-in-flight",
        "mail-loop",
        "forged-headers",
        "malformed",
        "not-permitted",
        "client-timeout",
        "client-left",
        "ledger-unavailable",
        "internal-error",
    ),
)
CONNECTIONS = Gauge("open_connections", "Client connections now open.")
BYTES_IN_FLIGHT = Gauge("in_flight_bytes", "Message bytes now held in memory.")
HISTORY_ROWS = Counter(
    "history_rows_total", "Rows for the history, by their fate.", outcome=("stored", "lost")
)

# Learning
FEEDBACK = Counter(
    "feedback_total", "Reports by label and outcome.", label=(*_CLASSES, "none"), outcome=_OUTCOMES
)
SKIPS = Counter(
    "feedback_skipped_total",
    "Files and messages that a feedback source did not learn.",
    reason=(
        "index-file",
        "half-written",
        "not-mail",
        "no-header",
        "outlook",
        "empty",
        "too-big",
        "damaged",
        "bomb",
        "password",
        "encrypted",
        "unreadable",
        "deleted",
        "spam-or-trash",
        "not-spam",
        "own-verdict",
        "unproven-user",
        "no-attachment",
        "dropped",
    ),
)
UNREADABLE = HeldGauge(
    "feedback_unreadable", "Folders, mailboxes and accounts that cannot be read.", source=_SOURCES
)
FEEDBACK_LAG = Gauge("feedback_lag_seconds", "Time since the slowest source finished a pass.")
LEARNED = Gauge("learned_messages", "Messages that the model has learned.", label=_CLASSES)
PREDICTIONS = Counter(
    "predictions_total",
    "What the model said of a message just before it learned the label.",
    label=_CLASSES,
    predicted=("ham", "unsure", "spam"),
)
LAST_LEARNED = Gauge("last_learned_timestamp_seconds", "When the newest learned report was given.")
MODEL_READY = Gauge("model_ready", "1 once enough of both classes is learned to mark spam.")
MODEL_MISSING = Gauge(
    "model_missing_messages", "Messages to learn before the model is ready.", label=_CLASSES
)
MODEL_LOADED = Gauge("model_loaded", "1 if there is a model to score with, ready or not.")
REBUILDS = Counter("model_rebuilds_total", "Models made afresh from the ledger.")
LEDGER_UP = HeldGauge("ledger_up", "1 if the trainer's last use of the ledger worked.")
LEDGER_LAG = Gauge("ledger_lag_seconds", "Time since the model last held all the ledger's reports.")

# Live accuracy, of the whole site: every host that shares a ledger reports the same figures.
LIVE_MESSAGES = Gauge(
    "live_messages",
    "Messages of the recent window, by how their verdict stands after corrections.",
    outcome=("true_positive", "false_positive", "true_negative", "false_negative"),
)
LIVE_RATIO = Gauge(
    "live_ratio",
    "Estimates over the recent window. NaN without mail to estimate from.",
    measure=("precision", "recall", "accuracy"),
)

RECORDED = Gauge(
    "live_recorded_messages",
    "Verdicts that this host has put into the ledger since it started.",
    kind=("marked", "passed"),
)

# Processes
SERVING = Gauge("serving", "1 from when the workers take mail until the daemon is told to stop.")
RESTARTS = Counter("process_restarts_total", "Processes replaced.", reason=("died", "stuck"))
RELOADS = Counter("reloads_total", "Reloads of the config.", outcome=("applied", "refused"))


def declare_categories(names: Collection[str]) -> None:
    CATEGORISED.declare(names)
    LEARNED.declare(names)
    FEEDBACK.declare(names, _OUTCOMES)


# The metrics of the DNS checks.

QUERIES = Counter(
    "dns_queries_total",
    "DNS lookups, by what became of them.",
    outcome=("cached", "answered", "failed", "dropped"),
)
LIST_UNUSABLE = HeldGauge(
    "dns_list_unusable", "Workers that leave a DNS list out, as it fails its test entries.", list=()
)


def declare_lists(labels: Iterable[str]) -> None:
    """Takes the `label` of each configured list. Call it before the workers are forked."""
    LIST_UNUSABLE.declare(labels)
