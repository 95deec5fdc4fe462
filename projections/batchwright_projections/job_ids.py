"""Job ids, such as JOB-000001, and the numbers that they stand for."""


def job_id(number: int) -> str:
    return f"JOB-{number:06}"


def full_id(text: str) -> str:
    """Expand a short id, such as 1 or job-1, to JOB-000001. Return any other text unchanged."""
    digits = text.upper().removeprefix("JOB-")
    return f"JOB-{digits.lstrip('0'):0>6}" if digits.isascii() and digits.isdecimal() else text


def job_number(id: str) -> int:
    return int(id.removeprefix("JOB-"))
