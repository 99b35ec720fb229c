"""Redis's clock, which is the one that all of a cluster's processes go by."""


def seconds_in(time_reply: tuple[int, int]) -> float:
    seconds, microseconds = time_reply
    return seconds + microseconds / 1e6
