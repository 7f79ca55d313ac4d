"""Compares the gateway's clock and this machine's with Kafka's, which is the one that goalguard goes by."""

from goalguard.clock import TOLERANCE_MS, now_ms
from goalguard.doctor.finding import Finding
from goalguard.formats.quantities import show_duration


def check(kafka_time: int, gateway_skew_ms: int) -> Finding:
    """Both figures are from the result of a probe that has only just ended."""
    skews = {"The gateway's clock": gateway_skew_ms, "This machine's clock": now_ms() - kafka_time}
    wrong = [
        f"{whose} is {show_duration(round(abs(skew), -3))} {'ahead of' if skew > 0 else 'behind'} Kafka's."
        for whose, skew in skews.items()
        if abs(skew) > TOLERANCE_MS
    ]
    if not wrong:
        return Finding("clocks", "ok", "The gateway's clock and this machine's agree with Kafka's.")
    advice = "Budgets go by Kafka's. Find out which is right, and turn on time synchronisation for the other."
    return Finding("clocks", "warning", " ".join([*wrong, advice]))
