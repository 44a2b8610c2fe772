"""A retry policy that gives up on permanent errors."""

VERSION = "1.1.0"
PERMANENT = frozenset({"PAYMENT_DECLINED", "AUTH_DENIED"})


def should_retry(error_code: str, retryable: bool, attempt: int) -> bool:
    return retryable and error_code not in PERMANENT and attempt < 3


def should_open_circuit(consecutive_failures: int, *, error_code: str = "", retryable: bool = True) -> bool:
    threshold = 5 if retryable and error_code not in PERMANENT else 1
    return consecutive_failures >= threshold
