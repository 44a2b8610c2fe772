"""The retry policy in use. It retries errors that can never succeed."""

VERSION = "1.0.0"


def should_retry(error_code: str, retryable: bool, attempt: int) -> bool:
    return attempt < 3


def should_open_circuit(consecutive_failures: int, *, error_code: str = "", retryable: bool = True) -> bool:
    return consecutive_failures >= 5
